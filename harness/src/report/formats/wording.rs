//! The sentences of one finding, whatever it is rendered as.

use console::Alignment;
use cotenant_scenarios::postgres::abridged;
use cotenant_scenarios::{FindingId, Resource};

use super::kinds::{Told, tell};
use crate::report::{
    ColumnValue, Exposure, Finding, Group, Moment, OtherUsers, RIVAL_LANE, Severity, SharedValue, SleepVerdict, Verdict,
};
use crate::support::text::{count, printable};

const LONGEST_QUOTE: usize = 240;
/// A longer statement is cut down to its tables and conditions.
const LONGEST_STATEMENT: usize = 160;
const LONGEST_VALUE: usize = 40;

pub struct Wording {
    /// The test that is at fault.
    pub subject: String,
    /// What is wrong, worded to follow the subject.
    pub claim: String,
    /// Where `statement` is, or else what else there is to change.
    pub place: Option<String>,
    pub statement: Option<String>,
    pub story: String,
    /// The rest of the evidence, each with a label.
    pub facts: Vec<(&'static str, String)>,
    pub fix: String,
}

impl Wording {
    pub fn of(finding: &Finding) -> Self {
        let Told { claim, story, fix } = tell(finding);
        let is_latent = finding.exposure == Some(Exposure::Latent) && finding.trials > 0;
        let is_guessed = finding.trigger.is_some() && !finding.trigger_is_own;
        let story = [
            Some(story),
            finding.fixture.as_ref().map(|fixture| format!("The statement is in the fixture {fixture}.")),
            is_latent.then(|| "It is latent: none of the tests that ran does that.".into()),
            company(finding, is_latent).filter(|_| finding.shared_constant().is_none()),
            is_guessed.then(|| {
                "Which test sent this is a guess: tests ran side by side, or the runner does not tell.".into()
            }),
        ];
        let leaker = finding.culprit.as_ref().filter(|_| finding.kind == FindingId::LEAK);
        let place = place(finding);
        Self {
            subject: leaker.map_or(&finding.test, |it| &it.test).clone(),
            claim,
            statement: finding
                .trigger
                .as_deref()
                .filter(|_| !finding.kind.is_in_application() && finding.sleep.is_none())
                .map(|it| statement(finding, it)),
            story: Vec::from_iter(story.into_iter().flatten()).join(" "),
            facts: facts(finding, place.as_ref()),
            place,
            fix,
        }
    }

    /// With the group's other tests among the facts.
    pub fn of_group(group: &Group<'_>) -> Self {
        let mut wording = Self::of(group.first());
        wording.facts.extend(same_cause(group).map(|sentence| ("Also", sentence)));
        wording
    }

    /// All but the claim, as lines of plain text.
    pub fn details(&self, finding: &Finding) -> String {
        let start = Vec::from_iter(self.place.iter().chain(&self.statement).cloned()).join("   ");
        let lines = [start].into_iter().chain(side_by_side(finding)).chain([self.story.clone()]);
        let lines = lines.chain(self.facts.iter().map(|(label, fact)| format!("{label}: {fact}")));
        let lines = lines.chain([format!("Fix: {}", self.fix)]).chain(finding.example.clone());
        let lines = lines.chain([format!("Replay: cotenant replay {}", finding.id)]);
        Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n")
    }
}

/// A statement is never shown at the line where its test failed, unless that sent it.
fn place(finding: &Finding) -> Option<String> {
    let is_failure = finding.message.is_some() && finding.trigger.is_some() && !finding.kind.is_in_application();
    match (&finding.sleep, &finding.culprit, &finding.sent_from) {
        (Some(sleep), ..) => Some(sleep.location.clone()),
        (_, Some(culprit), _) if finding.trigger.is_some() || finding.kind == FindingId::LEAK => {
            culprit.place().map(|place| finding.shown(&place))
        }
        (.., Some(place)) if !finding.kind.is_in_application() => Some(finding.shown(place)),
        _ => finding.location.clone().filter(|_| !is_failure),
    }
}

fn statement(finding: &Finding, text: &str) -> String {
    if finding.resource.as_ref().is_some_and(Resource::is_topic) {
        quote(text)
    } else {
        abridged(text, LONGEST_STATEMENT)
    }
}

fn facts(finding: &Finding, shown: Option<&String>) -> Vec<(&'static str, String)> {
    let mut facts = vec![];
    if let (Some(_), Some(sql)) = (&finding.sleep, &finding.trigger) {
        facts.push(("Held", statement(finding, sql)));
    }
    for other in &finding.possible_statements {
        facts.push(("Or", format!("{}   (no run told this from the statement above)", statement(finding, other))));
    }
    let has_a_choice = finding.trigger.is_some() || finding.kind == FindingId::LEFTOVERS;
    if has_a_choice && !finding.resource_is_certain && finding.possible_resources.is_empty() {
        facts.push(("Or", "something else that it uses. This one is only the likeliest.".into()));
    }
    // Without its values, a row says nothing.
    if finding.foreign_row.iter().any(|cell| cell.value.is_some()) {
        facts.push(("Row", Vec::from_iter(finding.foreign_row.iter().map(cell)).join(", ")));
    }
    let (constants, states): (Vec<_>, Vec<_>) = finding.shared.iter().partition(|it| it.is_constant);
    facts.extend(constants.iter().map(|it| ("Shared", shared_constant(it))));
    let states = Vec::from_iter(states.iter().map(|it| cell(&it.cell))).join(", ");
    facts.extend((!states.is_empty()).then(|| ("Shared", format!("{states}, as any row may"))));
    let failed_at = finding.location.as_ref().filter(|it| Some(*it) != shown && finding.message.is_some());
    let said = finding.message.as_deref().map(|message| format!("The test said: {}", quote(message)));
    facts.extend(said.map(|said| ("Failed", failed_at.map_or(said.clone(), |place| format!("{place}   {said}")))));
    facts
}

fn cell(cell: &ColumnValue) -> String {
    format!("{} = '{}'", cell.name(), console::truncate_str(cell.value.as_deref().unwrap_or("…"), LONGEST_VALUE, "…"))
}

fn shared_constant(SharedValue { cell: value, other_tests, .. }: &SharedValue) -> String {
    match &other_tests[..] {
        [] => format!("{}, a constant that other tests use too", cell(value)),
        [other] => format!("{}, a constant that {other} uses too", cell(value)),
        [other, ..] => format!("{}, a constant that other tests use too, such as {other}", cell(value)),
    }
}

/// For a race of the application's, its transaction and the rival's in two columns.
pub fn side_by_side(finding: &Finding) -> Vec<String> {
    const WIDTH: usize = 56;
    let row =
        |left: &str, right: &str| format!("{} | {right}", console::pad_str(left, WIDTH, Alignment::Left, Some("…")));
    let of_step = |moment: &Moment| match &*moment.lane {
        RIVAL_LANE => row("", &quote(&moment.text)),
        _ => row(&quote(&abridged(&moment.text, WIDTH)), "").trim_end().into(),
    };
    let steps = finding.timeline.iter().map(of_step);
    [row("the application", "the rival")]
        .into_iter()
        .chain(steps)
        .filter(|_| finding.kind.is_in_application())
        .collect()
}

/// What else has the same cause as the group's first finding. Every test that fails the check is named.
fn same_cause(group: &Group<'_>) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let listed = |names: Vec<&str>, what: &str, most: usize| {
        let such_as = if names.len() > most { "such as " } else { "" };
        let named = names.iter().take(most).copied().collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| format!("{} ({such_as}{named})", count(names.len(), what)))
    };
    let most_tests = if group.first().fails_the_check() { usize::MAX } else { MOST_NAMED };
    let tests = listed(group.other_tests().into_iter().collect(), "more test", most_tests);
    let resources =
        listed(group.other_resources().into_iter().map(Resource::name).collect(), "more resource", MOST_NAMED);
    let others: Vec<_> = tests.into_iter().chain(resources).collect();
    (!others.is_empty()).then(|| format!("The same cause affects {}.", others.join(" and ")))
}

/// Who else uses the resource.
fn company(finding: &Finding, is_latent: bool) -> Option<String> {
    let OtherUsers { other_tests, such_as, outside_writer } = finding.company.as_ref()?;
    let tests = other_tests.and_then(|others| match (others, such_as.first()) {
        (1, Some(other)) => Some(format!("{other} uses it too.")),
        (_, Some(other)) => Some(format!("{others} other tests use it too, such as {other}.")),
        _ => (!is_latent).then(|| "No other test that ran uses it.".into()),
    });
    let outsider = outside_writer.then(|| "Something outside the proxy writes to it.".to_string());
    Some(tests.into_iter().chain(outsider).collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
}

pub fn label(finding: &Finding) -> &'static str {
    match finding.severity {
        _ if finding.accepted => "Accepted",
        Severity::Error if finding.kind.is_from_rehearsal() && finding.trials == 0 => "Failed",
        Severity::Error => "Caught",
        Severity::Warning => "Warned",
    }
}

pub fn verdict_label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Caught => "caught",
        Verdict::Survived => "survived",
        Verdict::NotExercised => "not exercised",
        Verdict::AlreadyFailing => "already failing",
        Verdict::Unstable => "unstable",
    }
}

pub fn sleep_label(verdict: SleepVerdict) -> &'static str {
    match verdict {
        SleepVerdict::Bet => "A bet",
        SleepVerdict::Harmless => "Harmless",
        SleepVerdict::NotExercised => "Not exercised",
        SleepVerdict::OutsideTests => "Outside tests",
    }
}

/// The first paragraph of a text, on one line.
pub(super) fn quote(text: &str) -> String {
    let words: Vec<_> = text.trim().split("\n\n").next().unwrap_or_default().split_whitespace().collect();
    console::truncate_str(&printable(&words.join(" ")), LONGEST_QUOTE, "…").into()
}
