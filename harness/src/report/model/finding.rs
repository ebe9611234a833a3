//! One flaw in one test, with its evidence.

use cotenant_scenarios::{FindingId, Resource, ScenarioId, TraceEventKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const APPLICATION_LANE: &str = "application";
pub const RIVAL_LANE: &str = "rival";
pub const SIBLING_LANE: &str = "sibling";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Depends on the kind, the test and the resource alone, so it is the same in every run. For a race of the
    /// application's, its statements take the place of the test.
    pub id: String,
    /// Findings with one cause have the same group.
    #[serde(default)]
    pub group: String,
    pub kind: FindingId,
    /// The one that forces it, if any is needed.
    pub scenario: Option<ScenarioId>,
    pub test: String,
    pub resource: Option<Resource>,
    pub severity: Severity,
    /// Null in a report that did not tell.
    #[serde(default)]
    pub exposure: Option<Exposure>,
    pub tolerance_ms: Option<u64>,
    /// For a leak or a growth, how many more there are after each run.
    pub growth: Option<u64>,
    /// False where `resource` is only the likeliest of several.
    pub resource_is_certain: bool,
    /// The others that no experiment has ruled out.
    #[serde(default)]
    pub possible_resources: Vec<Resource>,
    /// `file:line` of the failure.
    pub location: Option<String>,
    /// The statement that noticed the neighbour, or the foreign record that was noticed.
    pub trigger: Option<String>,
    /// The other statements that no experiment has ruled out. If there are any, `trigger` is only the likeliest.
    #[serde(default)]
    pub possible_statements: Vec<String>,
    /// The line that sent `trigger`.
    #[serde(default)]
    pub sent_from: Option<Place>,
    /// That line is in the test itself, and not in a helper, which may stand for the application.
    #[serde(default)]
    pub is_sent_by_test: bool,
    /// `sent_from`, if that line is the application's and not a test's.
    #[serde(default)]
    pub source: Option<Place>,
    /// Some columns of the foreign row that `trigger` met. Their values are saved only with `--show-values`.
    #[serde(default)]
    pub foreign_row: Vec<ColumnValue>,
    /// What that row has of the values that `trigger` selects by.
    #[serde(default)]
    pub shared: Vec<SharedValue>,
    /// False where the runner does not tell which test sent it.
    pub trigger_is_own: bool,
    /// The fixture that sent `trigger`, and where it is, if the test did not send it itself.
    #[serde(default)]
    pub fixture: Option<String>,
    pub scope_by: Option<String>,
    pub pattern: Option<Pattern>,
    /// What the wire showed of a test's waiting.
    pub evidence: Option<String>,
    pub injections: u64,
    pub message: Option<String>,
    pub trials: u32,
    /// It is in the file of accepted findings, and does not fail the check.
    pub accepted: bool,
    /// From the root of the repository: the sleep, or else where it failed, or else the statement, or else the test.
    pub file: Option<String>,
    pub line: Option<usize>,
    /// The other test that left the data. For a leak of the whole command's, the first test that leaks.
    #[serde(default)]
    pub culprit: Option<Culprit>,
    pub company: Option<OtherUsers>,
    /// What led up to it.
    pub timeline: Vec<Moment>,
    /// The sleep that the test relies on, where its runner's hook reported it.
    #[serde(default)]
    pub sleep: Option<SleepPlace>,
    /// What to change.
    #[serde(default)]
    pub fix: Option<String>,
    /// Code of that kind, in the test's language.
    #[serde(default)]
    pub example: Option<String>,
    /// For a race of the application's, the value that was lost or doubled. It is saved only with `--show-values`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<String>,
    /// Names, for a replay, the one thing to hold.
    pub gate: Option<serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// From the root of the repository.
    pub file: String,
    pub line: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ColumnValue {
    pub column: String,
    /// The JSON keys that lead to the value. A key may be data too, so each is saved as `…` without `--show-values`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
    pub value: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SharedValue {
    #[serde(flatten)]
    pub cell: ColumnValue,
    /// Tests chose it, as they would an id. Otherwise it is a state or a kind, which any row may have.
    pub is_constant: bool,
    /// For a constant, some of the other tests that use it.
    pub other_tests: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Culprit {
    pub test: String,
    /// From the root of the repository: its write, or else the test.
    pub file: Option<String>,
    pub line: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// `connection 1` and so on, `neighbour`, `sibling`, `test`, `application` or `rival`.
    pub lane: String,
    pub kind: TraceEventKind,
    /// From the first moment.
    pub at_ms: f64,
    pub duration_ms: f64,
    pub text: String,
    /// Its part in the failure, such as `late`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SleepPlace {
    /// `file:line`, in the test's own file if the sleep is in a helper elsewhere.
    pub location: String,
    /// The project's frames, innermost first.
    pub stack: Vec<String>,
    pub ms: u64,
}

/// Who else used the resource in the rehearsal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Company")]
pub struct OtherUsers {
    /// Null where the runner does not tell.
    pub other_tests: Option<usize>,
    pub such_as: Vec<String>,
    pub outside_writer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Whether the suite, as it is run today, can meet what the neighbour did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    Live,
    Latent,
}

/// How a test came to fail, where the wire tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    NeverWentIdle,
    FirstRecordTaken,
    CountedEverything,
    /// It has no sleep, and goes on before the work is done.
    Race,
    /// It publishes before its subscriber is in place.
    LateSubscriber,
    /// It takes a broker to have done what that has only acknowledged.
    Lag,
    /// It counts on which id a sequence gives next.
    GeneratedId,
    /// Its query has no ORDER BY.
    NoOrder,
    /// Its query's ORDER BY leaves rows tied.
    Tie,
}

impl Place {
    /// From `file:line`.
    pub fn parse(text: &str) -> Option<Self> {
        let (file, line) = text.rsplit_once(':')?;
        Some(Self { file: file.into(), line: line.parse().ok()? })
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl ColumnValue {
    pub fn name(&self) -> String {
        [std::slice::from_ref(&self.column), &self.path].concat().join(".")
    }
}

impl Culprit {
    pub fn at(test: &str, place: Option<Place>) -> Self {
        let (file, line) = place.map(|it| (it.file, it.line)).unzip();
        Self { test: test.into(), file, line }
    }

    pub fn place(&self) -> Option<Place> {
        Some(Place { file: self.file.clone()?, line: self.line? })
    }
}

impl Moment {
    /// When it took effect. A statement waits for what is injected ahead of it, but a record can be delivered before
    /// its produce is answered.
    pub fn effective_ms(&self) -> f64 {
        match self.kind {
            TraceEventKind::Produce | TraceEventKind::Hold => self.at_ms,
            _ => self.at_ms + self.duration_ms,
        }
    }
}

impl Finding {
    pub fn fails_the_check(&self) -> bool {
        self.severity == Severity::Error && !self.accepted
    }

    /// The constant that it shares with another test, if that is how the foreign row came to be seen.
    pub fn shared_constant(&self) -> Option<&SharedValue> {
        self.shared.iter().find(|it| it.is_constant)
    }

    /// `file:line`, from the same directory as `location` if it is below that.
    pub fn shown(&self, place: &Place) -> String {
        let own = self.location.as_deref().and_then(Place::parse);
        let directory = self.file.as_ref().zip(own).and_then(|(whole, own)| whole.strip_suffix(&own.file));
        let directory = directory.filter(|it| it.ends_with('/')).unwrap_or_default();
        format!("{}:{}", place.file.strip_prefix(directory).unwrap_or(&place.file), place.line)
    }

    /// Whether it takes someone else's data or names to happen.
    pub fn needs_company(&self) -> bool {
        self.is_about_tenancy() || self.scenario.is_some_and(|scenario| scenario.adds_data())
    }

    /// Whether a claim would settle it.
    pub fn is_about_tenancy(&self) -> bool {
        let kinds = [FindingId::SHARED_NAME, FindingId::UNKEYED_READ, FindingId::DRAIN, FindingId::WIPE];
        self.scenario.is_some_and(|scenario| scenario.shares_a_pass && scenario.adds_data())
            || kinds.contains(&self.kind)
    }
}
