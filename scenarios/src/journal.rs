//! What happened on the wire during one pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::postgres::Entry;
use crate::timing::Timeline;
use crate::trace::{Beat, BeatKind, Trace};
use crate::{Minted, Scenario, Tests};

/// Something that tests can share, such as `table:public.orders`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Resource(String);

impl Resource {
    /// From its full name, kind included.
    pub fn parse(name: &str) -> Self {
        Self(name.into())
    }

    pub fn table(name: &str) -> Self {
        Self(format!("table:{name}"))
    }

    pub fn topic(name: &str) -> Self {
        Self(format!("topic:{name}"))
    }

    pub fn schema(name: &str) -> Self {
        Self(format!("schema:{name}"))
    }

    pub fn database(name: &str) -> Self {
        Self(format!("database:{name}"))
    }

    pub fn connections(database: &str) -> Self {
        Self(format!("connections:{database}"))
    }

    pub fn channel(name: &str) -> Self {
        Self(format!("channel:{name}"))
    }

    pub fn group(name: &str) -> Self {
        Self(format!("group:{name}"))
    }

    pub fn is_topic(&self) -> bool {
        self.kind() == "topic"
    }

    pub fn kind(&self) -> &str {
        self.0.split_once(':').map_or("", |(kind, _)| kind)
    }

    /// Without its kind.
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// Statements and requests that went through the proxy.
    pub traffic: u64,
    pub injections: BTreeMap<(Tests, Resource), Injections>,
    pub skips: BTreeMap<Skip, u64>,
    /// What was deliberately left alone, and why.
    pub spared: BTreeMap<Resource, String>,
    /// Limits of cotenant that the suite met, and connections that it closed.
    pub notes: BTreeSet<String>,
    /// Failures of cotenant or of the servers, which make the pass's results worthless.
    pub faults: BTreeSet<String>,
    /// How long clients were kept waiting. It is not counted against a timeout.
    pub held: Duration,
    /// A client was stopped for good, so a failure may be cotenant's doing.
    pub stopped_a_client: bool,
    /// The tests whose failure may be cotenant's doing: it refused a statement of theirs, or could not take its
    /// rows out of their way.
    pub hindered: BTreeSet<Tests>,
    /// In place, foreign rows went into a table that the suite copies to another.
    pub may_have_copied_rows: bool,
    pub receipt: Receipt,
    /// The lines of the receipt's `left_behind` that no later sweep will repeat, since the ledger does not list
    /// their rows.
    pub left_for_good: Vec<String>,
    pub records: Records,
    /// The topics that have kept a foreign record, or one derived from it.
    pub changed_topics: BTreeSet<Resource>,
    pub minted: Minted,
    guesses: Vec<Guess>,
    pub timeline: Timeline,
    pub trace: Trace,
    injected_so_far: u64,
}

/// All that was injected into one resource on behalf of one test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Injections {
    pub scenario: Scenario,
    pub count: u64,
    /// The statement most likely to have noticed, or the record most likely to have been noticed: the
    /// last of the most relevant.
    pub trigger: String,
    pub relevance: Relevance,
    /// What the test could select its own data by.
    pub scope_by: Option<String>,
    /// How many records went to a consumer that would have been idle.
    pub while_idle: u64,
    /// How many records the test itself produced.
    pub own_records: u64,
    /// When that operation came, counted in injections.
    pub moment: u64,
}

/// How likely an operation is to notice what was injected ahead of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Relevance {
    /// It asks for a key of its own, or reads nothing.
    Keyed,
    UnkeyedWrite,
    UnkeyedRead,
}

/// Text that was made up for a column in which the application may know only a few values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guess {
    pub value: String,
    pub table: String,
    pub column: String,
}

/// An injection that was due and did not happen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skip {
    pub resource: Resource,
    pub reason: String,
}

/// What became of the foreign rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub inserted: u64,
    /// Inserted by triggers in answer to foreign rows, or by the application in answer to foreign records.
    pub derived: u64,
    pub removed: u64,
    /// Already gone: the suite deleted them or dropped their table.
    pub vanished: u64,
    /// One line for each table and reason.
    pub left_behind: Vec<String>,
}

/// What became of the foreign records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Records {
    /// Shown to consumers, and never written to the broker.
    pub spliced: u64,
    /// Really produced. They stay on their topics.
    pub written: u64,
    /// Produced by the application with a foreign identity. They stay too.
    pub derived: u64,
}

impl Records {
    pub fn merge(&mut self, other: &Self) {
        self.spliced += other.spliced;
        self.written += other.written;
        self.derived += other.derived;
    }
}

impl Journal {
    pub(crate) fn note(&mut self, note: String) {
        const MOST_NOTES: usize = 100;
        if self.notes.len() < MOST_NOTES {
            self.notes.insert(note);
        }
    }

    pub fn injected(&mut self, tests: &Tests, resource: Resource, latest: Injections) {
        // The others take time, and are traced when they end.
        let what = match latest.scenario {
            Scenario::Flood if latest.count > 0 => Some("a foreign record on"),
            Scenario::Shuffle => Some("another order for"),
            Scenario::History if resource.is_topic() && latest.count > 0 => Some("a backlog on"),
            Scenario::Twin if resource.kind() != "table" => Some("a twin has"),
            _ => None,
        };
        if let Some(what) = what {
            self.trace.mark(Beat::new(
                BeatKind::Injection,
                tests,
                None,
                format!("{what} {}", resource.name()).into(),
                Instant::now(),
            ));
        }
        self.injected_so_far += latest.count;
        let latest = Injections { moment: self.injected_so_far, ..latest };
        self.injections.entry((tests.clone(), resource)).and_modify(|earlier| earlier.merge(&latest)).or_insert(latest);
    }

    /// Foreign rows stay, and nothing will ever prove which they are.
    pub(crate) fn leave_for_good(&mut self, line: String) {
        self.receipt.left_behind.push(line.clone());
        self.left_for_good.push(line);
    }

    pub(crate) fn skipped(&mut self, resource: Resource, reason: String) {
        *self.skips.entry(Skip { resource, reason }).or_default() += 1;
    }

    pub(crate) fn spare(&mut self, resource: Resource, reason: &str) {
        // Names that are new for each test have no end.
        const MOST_LISTED: usize = 1000;
        if self.spared.len() < MOST_LISTED {
            self.spared.insert(resource, reason.into());
        }
    }

    pub(crate) fn guessed(&mut self, guesses: Vec<Guess>) {
        const MOST_GUESSES: usize = 100_000;
        self.guesses.extend(guesses.into_iter().take(MOST_GUESSES - self.guesses.len()));
    }

    /// The guess that the application rejected, if that is what a failure's `message` says.
    pub fn rejected_guess(&self, message: &str) -> Option<&Guess> {
        const REJECTIONS: [&str; 12] = [
            "not a valid",
            "invalid",
            "unknown",
            "no enum constant",
            "not among",
            "keyerror",
            "lookuperror",
            "unsupported",
            "unrecogni",
            "cannot parse",
            "could not parse",
            "should be '",
        ];
        let lower = message.to_lowercase();
        let is_quoted = |guess: &&Guess| guess.value.len() >= 4 && message.contains(&guess.value);
        (REJECTIONS.iter().any(|words| lower.contains(words)) && !lower.contains("assert"))
            .then(|| self.guesses.iter().find(is_quoted))?
    }

    pub fn injection_count(&self) -> u64 {
        self.injected_so_far
    }
}

impl Injections {
    pub fn one(scenario: Scenario, trigger: &str, relevance: Relevance) -> Self {
        Self {
            scenario,
            count: 1,
            trigger: trigger.into(),
            relevance,
            scope_by: None,
            while_idle: 0,
            own_records: 0,
            moment: 0,
        }
    }

    /// Greater for the likelier cause of a failure.
    pub fn rank(&self) -> (Relevance, u64) {
        (self.relevance, self.moment)
    }

    pub fn merge(&mut self, other: &Self) {
        let sums = (self.count + other.count, self.while_idle + other.while_idle, self.own_records + other.own_records);
        if other.rank() > self.rank() {
            self.clone_from(other);
        }
        (self.count, self.while_idle, self.own_records) = sums;
    }
}

impl Receipt {
    /// For rows that have been put in.
    pub fn of(entries: &[Entry]) -> Self {
        let derived = entries.iter().filter(|entry| entry.derived).count() as u64;
        Self { inserted: entries.len() as u64 - derived, derived, ..Self::default() }
    }

    pub fn merge(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.derived += other.derived;
        self.removed += other.removed;
        self.vanished += other.vanished;
        self.left_behind.extend(other.left_behind);
    }
}
