//! The application's own races: a survey of the tests' traffic, and then rivals for each suspect.

mod case;
mod findings;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cotenant_scenarios::races::{Aim, RaceRequest, Rivals, Suspect};
use cotenant_scenarios::{NO_TEST, Resource, ScenarioId, Skip};

use super::pass::Judged;
use crate::report::{Injected, TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};
use case::{Case, Status};

/// How many tests try the same statements at one line. Where the line is not known, they may be in different code.
const MOST_TESTS_PER_PLACE: usize = 3;
const MOST_TESTS_PER_PATTERN: usize = 32;
const MOST_SUSPECTS_PER_TEST: usize = 8;

const NOWHERE_SAFE: &str = "a rival changes rows, so it needs a copy of the database, one that the run creates, or a \
    transaction that the test rolls back";
const UNREACHED: &str = "the rival could not write there, or the application then took another path";
const PRIVATE: &str = "the test calls a private function, whose callers may hold a lock";
const ATTACHED: &str =
    "The application's races were not tried, since a standing proxy cannot tell them from a test's set-up.";

struct Search<'a, 'l> {
    lab: &'a mut Lab<'l>,
    rehearsal: &'a Trial,
    judged: &'a mut Judged,
    scenario: ScenarioId,
    /// The tests that cannot be said to have survived, each with the reason.
    unsettled: BTreeMap<String, String>,
    cleared: BTreeSet<Spot>,
    /// By test and resource, how many rivals there have been, or guards that keep them out.
    injections: BTreeMap<(String, Resource), u64>,
}

/// The same for the suspects of all tests that pass through the same statements at the same line.
type Spot = (Resource, String, Option<String>);

fn spot(suspect: &Suspect) -> Spot {
    (suspect.resource.clone(), suspect.pattern.clone(), suspect.place.clone())
}

/// Returns whether the scenario found anything to try.
pub async fn judge(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &mut Judged,
    scenario: ScenarioId,
) -> Result<bool, Failure> {
    let mut tests = lab.rehearsal.tests_to_survey(scenario, &lab.context.settings.rules);
    let (unsettled, cleared, injections) = Default::default();
    let mut search = Search { lab, rehearsal, judged, scenario, unsettled, cleared, injections };
    tests.retain(|test| search.name_of(test).is_some());
    if tests.is_empty() {
        return Ok(false);
    }
    if search.lab.proxies.own().is_none() {
        search.lab.context.totals.warnings.insert(ATTACHED.into());
        return Ok(false);
    }
    let mut survey = search.run("survey", RaceRequest::Survey, &tests).await?;
    let mut suspects = std::mem::take(&mut survey.races.suspects);
    suspects.retain(|suspect| tests.contains(&suspect.test) && search.is_open_to_a_rival(suspect, &survey));
    suspects.extract_if(.., |it| it.is_entered_privately).for_each(|suspect| search.skip(&suspect, PRIVATE));
    let (mut safe, skipped): (Vec<_>, Vec<_>) =
        suspects.into_iter().partition(|it| it.is_disposable || it.is_rolled_back);
    skipped.iter().for_each(|suspect| search.skip(suspect, NOWHERE_SAFE));
    let failed = Vec::from_iter(tests.into_iter().filter(|test| !search.has_passed(test, &survey)));
    if !failed.is_empty() {
        search.lab.context.totals.warnings.insert(format!(
            "{} failed in the survey for `{scenario}`, and got no rival.",
            count(failed.len(), "test")
        ));
    }
    let has_work =
        !(safe.is_empty() && search.unsettled.is_empty() && failed.is_empty()) || survey.journal.injection_count() > 0;
    search.unsettled.extend(failed.into_iter().map(|test| (test, "it failed in the survey".into())));
    let mut proven = vec![];
    let tried = search.try_all(&mut safe, &mut proven).await;
    // What is guarded proves nothing of a suite whose suspects could not be tried.
    if skipped.is_empty() && tried.is_ok() {
        search.count_injections(&survey);
    }
    // A suspect that was left out is as good as tried only if another test's rival has cleared its spot.
    for suspect in &safe {
        let reason = match proven.iter().any(|case| case.covers(suspect) || case.suspect == *suspect) {
            true => "it runs code with a race, which is reported under another test",
            false if search.cleared.contains(&spot(suspect)) => continue,
            false => "it runs code that may have a race, which no rival has settled",
        };
        search.unsettled.entry(suspect.test.clone()).or_insert(reason.into());
    }
    findings::add(search.judged, &proven, &safe, scenario, |test| command_or(rehearsal, test));
    search.report_tests();
    tried.map(|()| has_work)
}

/// Where the runner does not report tests, all traffic is the command's.
fn command_or(rehearsal: &Trial, test: &str) -> Option<String> {
    match test {
        NO_TEST => rehearsal.results.keys().next().filter(|_| rehearsal.results.len() == 1).cloned(),
        _ => Some(test.into()),
    }
}

impl Search<'_, '_> {
    /// Its name in the report, if it is being judged and has passed the rehearsal.
    fn name_of(&self, test: &str) -> Option<String> {
        let name = command_or(self.rehearsal, test)?;
        (self.judged.tests.contains_key(&name) && self.rehearsal.outcome(&name) == Some(Outcome::Passed))
            .then_some(name)
    }

    fn is_open_to_a_rival(&self, suspect: &Suspect, survey: &Trial) -> bool {
        // It is the test's own transaction, or one that never gets to its commit.
        let is_out_of_reach = matches!(suspect.aim, Aim::Transaction { .. }) && suspect.is_rolled_back;
        !is_out_of_reach && !suspect.is_guarded_later && self.has_passed(&suspect.test, survey)
    }

    fn has_passed(&self, test: &str, trial: &Trial) -> bool {
        self.name_of(test).is_some_and(|name| trial.outcome(&name) == Some(Outcome::Passed))
    }

    fn skip(&mut self, suspect: &Suspect, reason: &str) {
        let skip = Skip { resource: suspect.resource.clone(), reason: reason.into() };
        *self.lab.context.totals.skips.entry(skip).or_default() += 1;
        self.unsettled.insert(suspect.test.clone(), format!("{} was left alone: {reason}", suspect.resource));
    }

    async fn run(&mut self, label: &str, races: RaceRequest, tests: &BTreeSet<String>) -> Result<Trial, Failure> {
        let is_side_by_side = tests.iter().any(|test| self.rehearsal.journal.side_by_side.contains(test));
        let plan = Plan { races, one_at_a_time: is_side_by_side, ..Plan::new(label, &[self.scenario]) };
        if tests.iter().all(|test| self.rehearsal.followed.contains(test)) {
            let trial = self.lab.run(plan.clone().only(&Vec::from_iter(tests.iter().cloned()))).await?;
            // A test whose name is new in each run cannot be selected.
            if tests.iter().all(|test| trial.outcome(test).is_some()) || !trial.succeeded {
                return Ok(trial);
            }
        }
        self.lab.run(plan).await
    }

    /// Each run gives every test one rival, for the first of its suspects that is still undecided. Those that are
    /// cleared are taken out of `suspects`.
    async fn try_all(&mut self, suspects: &mut Vec<Suspect>, proven: &mut Vec<Case>) -> Result<(), Failure> {
        let mut queues = self.queues(suspects);
        loop {
            for queue in queues.values_mut() {
                queue.retain(|case| !proven.iter().any(|known| known.covers(&case.suspect)));
            }
            let next = |(test, queue): (&String, &VecDeque<Case>)| Some((test.clone(), queue.front()?.next_rival()));
            let rivals: Rivals = queues.iter().filter_map(next).collect();
            let tests = BTreeSet::from_iter(rivals.keys().cloned());
            if tests.is_empty() {
                return Ok(());
            }
            let trial = self.run(self.scenario.name, RaceRequest::Rivals(rivals), &tests).await?;
            self.count_injections(&trial);
            let mut cleared = BTreeMap::new();
            for (test, queue) in &mut queues {
                let Some(mut case) = queue.pop_front() else { continue };
                let result = self.name_of(test).and_then(|name| trial.results.get(&name));
                let attempt = trial.races.attempts.get(test);
                case.add(attempt, result, &trial);
                let status = case.status();
                let witness = attempt.map(|attempt| &attempt.witness);
                tracing::debug!(test, case.suspect.pattern, ?witness, ?status, "tried by a rival");
                match status {
                    Status::Undecided => queue.push_front(case),
                    Status::Proven => proven.push(case),
                    Status::Cleared => drop(cleared.insert(test, case.suspect)),
                    Status::Unreached => self.skip(&case.suspect, UNREACHED),
                }
            }
            suspects.retain(|suspect| cleared.get(&suspect.test) != Some(suspect));
            self.cleared.extend(cleared.values().map(spot));
        }
    }

    fn queues(&mut self, suspects: &[Suspect]) -> BTreeMap<String, VecDeque<Case>> {
        let mut queues: BTreeMap<String, VecDeque<Case>> = BTreeMap::new();
        let mut tests_by_place: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
        for suspect in suspects {
            let tests = tests_by_place.entry(spot(suspect)).or_default();
            let most = if suspect.place.is_some() { MOST_TESTS_PER_PLACE } else { MOST_TESTS_PER_PATTERN };
            let queue = queues.entry(suspect.test.clone()).or_default();
            if tests.len() < most && queue.len() < MOST_SUSPECTS_PER_TEST && tests.insert(&suspect.test) {
                queue.push_back(Case::new(suspect.clone()));
            }
        }
        if let untried @ 1.. = tests_by_place.values().filter(|tests| tests.is_empty()).count() {
            self.lab.context.totals.warnings.insert(format!(
                "{} got no rival, since a test has at most {MOST_SUSPECTS_PER_TEST} tried.",
                count(untried, "suspected race")
            ));
        }
        queues
    }

    fn count_injections(&mut self, trial: &Trial) {
        for ((tests, resource, _), injection) in &trial.journal.injected {
            let test = tests.first().cloned().unwrap_or_default();
            *self.injections.entry((test, resource.clone())).or_default() += injection.count;
        }
    }

    fn report_of(&mut self, test: &str) -> Option<&mut TestReport> {
        self.name_of(test).and_then(|name| self.judged.tests.get_mut(&name))
    }

    /// A correct test may fail beside a rival, so it has survived if all its suspects are cleared, whatever its results.
    fn report_tests(mut self) {
        let (scenario, unsettled) = (self.scenario, std::mem::take(&mut self.unsettled));
        for ((name, resource), count) in std::mem::take(&mut self.injections) {
            let counts = |test: &&mut TestReport| test.verdict == Verdict::Caught || !unsettled.contains_key(&name);
            let Some(test) = self.report_of(&name).filter(counts) else { continue };
            test.injections += count;
            test.injected.push(Injected { scenario, resource, count });
            if test.verdict == Verdict::NotExercised {
                (test.verdict, test.trials, test.reason) = (Verdict::Survived, test.trials.max(1), None);
            }
        }
        for (name, reason) in unsettled {
            if let Some(test) = self.report_of(&name).filter(|test| test.verdict == Verdict::NotExercised) {
                test.reason = Some(reason);
            }
        }
    }
}
