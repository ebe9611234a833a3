//! What has happened to one test in one round of a pass. Entries are added, and never changed or removed.

use std::collections::BTreeMap;
use std::time::Duration;

use cotenant_scenarios::{Injection, Resource};

use crate::report::{Moment, Verdict};
use crate::runner::{Fixture, Outcome, TestResult};
use crate::trial::Trial;

/// What a method adds to a history.
pub trait Records: Clone {
    /// What it notes of each trial.
    type Record: Clone + Default;
    /// What its own experiments conclude.
    type Conclusion: Clone;

    /// `rehearsed` is how long the test took in the rehearsal.
    fn record(trial: &Trial, test: &str, result: &TestResult, rehearsed: Duration) -> Self::Record;
}

/// A verdict, and the rule that gave it. For an unstable test, the rule is the reason in the report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ruling {
    pub verdict: Verdict,
    pub rule: &'static str,
}

#[derive(Clone)]
pub struct History<M: Records>(Vec<Entry<M>>);

pub type Histories<M> = BTreeMap<String, History<M>>;

#[derive(Clone)]
pub enum Entry<M: Records> {
    Trial(Box<Observation<M::Record>>),
    /// Its runner skipped it in a trial.
    Skipped,
    Control(Control),
    /// What its failures are put down to, from now on.
    Blamed(Option<Cause>),
    /// Its failures do not count, and it gets this ruling.
    Excused(Ruling),
    Concluded(M::Conclusion),
    /// It fails alone with no neighbour too, so only its first trial counts.
    NeedsOtherTests,
    /// It has had so many trials and controls that luck cannot explain them.
    BeyondLuck,
    /// Nothing earlier counts.
    JudgedAnew,
}

/// The test in one run with a scenario.
#[derive(Clone, Default)]
pub struct Observation<R> {
    /// Its place in the order of the run.
    pub position: usize,
    pub duration: Duration,
    /// It sent something through the proxy, as far as its runner tells.
    pub has_traffic: bool,
    /// Its name holds an id that is new in each run, so it cannot be selected.
    pub has_changing_name: bool,
    /// The likeliest cause of a failure comes first.
    pub injected: Vec<(Resource, Injection)>,
    /// The injections are known to have been meant for this test, and not for another.
    pub injections_are_own: bool,
    pub failure: Option<Failed>,
    pub record: R,
}

#[derive(Clone)]
pub struct Failed {
    pub result: TestResult,
    /// The events that led up to it.
    pub moments: Vec<Moment>,
    /// The fixtures that ran, and the statements of each.
    pub fixtures: Vec<(Fixture, String)>,
    /// cotenant stopped a client at one of its limits, or got in this test's way.
    pub was_hindered: bool,
}

/// The test in a run that added nothing.
#[derive(Clone)]
pub struct Control {
    purpose: Purpose,
    is_of_whole_suite: bool,
    result: Option<TestResult>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Placebo,
    /// It is the control where there is no placebo, and otherwise follows a placebo that the test failed.
    Quiet,
    /// The test has failed alone, and may be tripping over what earlier runs left.
    Leftovers,
    /// Some test has failed at random.
    AgainstLuck,
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub resource: Resource,
    pub injection: Injection,
    /// The test failed when only this resource was injected into.
    pub is_certain: bool,
    /// The trigger is known to be this test's, and not a sibling's.
    pub is_own: bool,
}

impl Cause {
    /// The first of `injected`, which is certain if it is the only one.
    pub fn likeliest(injected: &[(Resource, Injection)], is_own: bool) -> Option<Self> {
        let (resource, injection) = injected.first()?.clone();
        Some(Self { resource, injection, is_certain: injected.len() == 1, is_own })
    }

    pub fn made_certain(self, is_narrowed: bool) -> Self {
        Self { is_certain: self.is_certain || is_narrowed, ..self }
    }
}

impl Control {
    fn has_passed(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.outcome == Outcome::Passed)
    }
}

impl<M: Records> Default for History<M> {
    fn default() -> Self {
        Self(vec![])
    }
}

/// Each of `later` takes the place of what is known of its test.
pub fn judge_anew<M: Records>(histories: &mut Histories<M>, later: impl IntoIterator<Item = (String, History<M>)>) {
    for (test, later) in later {
        let history = histories.entry(test).or_default();
        history.add(Entry::JudgedAnew);
        history.0.extend(later.0);
    }
}

impl<M: Records> History<M> {
    pub fn add(&mut self, entry: Entry<M>) {
        self.0.push(entry);
    }

    pub fn add_all(&mut self, later: &Self) {
        self.0.extend_from_slice(later.standing());
    }

    /// Adds `trial`, if `test` ran in it, and returns whether it failed.
    pub fn add_trial(&mut self, trial: &Trial, test: &str, rehearsed: Duration) -> bool {
        let Some(result) = trial.results.get(test) else { return false };
        if result.outcome == Outcome::Skipped {
            self.add(Entry::Skipped);
            return false;
        }
        let journal = &trial.journal;
        let failure = result.has_failed().then(|| Failed {
            result: result.clone(),
            moments: Moment::all_of(trial, test),
            fixtures: trial.statements_of_fixtures(test),
            was_hindered: journal.stopped_a_client || journal.hindered.iter().any(|it| trial.concerns(test, it)),
        });
        self.add(Entry::Trial(Box::new(Observation {
            position: result.position,
            duration: result.duration,
            has_traffic: !trial.servers_reached_by(test).is_empty(),
            has_changing_name: trial.stable_names.contains_key(test),
            injected: trial.injected_into(test),
            injections_are_own: trial.is_sure_of(test),
            failure,
            record: M::record(trial, test, result, rehearsed),
        })));
        result.has_failed()
    }

    /// Returns whether `test` passed it.
    pub fn add_control(&mut self, purpose: Purpose, is_of_whole_suite: bool, trial: &Trial, test: &str) -> bool {
        self.add(Entry::Control(Control { purpose, is_of_whole_suite, result: trial.results.get(test).cloned() }));
        trial.outcome(test) == Some(Outcome::Passed)
    }

    /// The entries that count.
    fn standing(&self) -> &[Entry<M>] {
        self.0.rsplit(|entry| matches!(entry, Entry::JudgedAnew)).next().unwrap_or_default()
    }

    fn latest<'a, T>(&'a self, pick: impl Fn(&'a Entry<M>) -> Option<T>) -> Option<T> {
        self.standing().iter().rev().find_map(pick)
    }

    pub fn observations(&self) -> impl DoubleEndedIterator<Item = &Observation<M::Record>> {
        self.standing().iter().filter_map(|entry| if let Entry::Trial(it) = entry { Some(&**it) } else { None })
    }

    pub fn failed_observations(&self) -> impl DoubleEndedIterator<Item = &Observation<M::Record>> {
        self.observations().filter(|it| it.failure.is_some())
    }

    fn controls(&self) -> impl DoubleEndedIterator<Item = &Control> {
        self.standing().iter().filter_map(|entry| if let Entry::Control(it) = entry { Some(it) } else { None })
    }

    /// The test in the pass, which is its first trial.
    pub fn in_pass(&self) -> Option<&Observation<M::Record>> {
        self.observations().next()
    }

    /// Whether it has had a result in a trial, if only that it was skipped.
    pub fn has_run(&self) -> bool {
        self.standing().iter().any(|entry| matches!(entry, Entry::Trial(_) | Entry::Skipped))
    }

    pub fn position(&self) -> usize {
        self.in_pass().map_or(0, |it| it.position)
    }

    pub fn has_traffic(&self) -> bool {
        self.in_pass().is_some_and(|it| it.has_traffic)
    }

    /// What was injected into it in the pass.
    pub fn injected(&self) -> &[(Resource, Injection)] {
        self.in_pass().map_or(&[], |it| &it.injected)
    }

    pub fn injections(&self) -> u64 {
        self.injected().iter().map(|(_, injection)| injection.count).sum()
    }

    pub fn injections_are_own(&self) -> bool {
        self.in_pass().is_some_and(|it| it.injections_are_own)
    }

    pub fn trials(&self) -> u32 {
        self.count(|_| true)
    }

    pub fn failures(&self) -> u32 {
        self.count(|observation| observation.failure.is_some())
    }

    fn count(&self, counts: impl Fn(&Observation<M::Record>) -> bool) -> u32 {
        self.standing().iter().fold(0, |count, entry| match entry {
            Entry::Trial(observation) => count + u32::from(counts(observation)),
            Entry::NeedsOtherTests => 1,
            _ => count,
        })
    }

    /// Its latest failure in a trial.
    pub fn failure(&self) -> Option<&Failed> {
        self.observations().rev().find_map(|it| it.failure.as_ref())
    }

    pub fn was_hindered(&self) -> bool {
        self.observations().flat_map(|it| &it.failure).any(|failure| failure.was_hindered)
    }

    pub fn excuse(&self) -> Option<Ruling> {
        self.latest(|entry| if let Entry::Excused(ruling) = entry { Some(*ruling) } else { None })
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.latest(|entry| if let Entry::Blamed(cause) = entry { Some(cause.as_ref()) } else { None })?
    }

    pub fn conclusion(&self) -> Option<&M::Conclusion> {
        self.latest(|entry| if let Entry::Concluded(conclusion) = entry { Some(conclusion) } else { None })
    }

    /// Its latest control, if it passed that, and whether that was only the quiet run after a placebo.
    fn passed(&self) -> Option<(&Control, bool)> {
        let latest = self.controls().rfind(|it| matches!(it.purpose, Purpose::Placebo | Purpose::Quiet))?;
        let is_after_placebo =
            latest.purpose == Purpose::Quiet && self.controls().any(|it| it.purpose == Purpose::Placebo);
        latest.has_passed().then_some((latest, is_after_placebo))
    }

    pub fn has_passed_control(&self) -> bool {
        matches!(self.passed(), Some((_, false)))
    }

    /// Whether it failed when the neighbour added nothing, and passed with no neighbour at all.
    pub fn has_failed_only_placebo(&self) -> bool {
        matches!(self.passed(), Some((_, true)))
    }

    /// Whether it passed its control without the rest of the suite.
    pub fn is_confirmed_alone(&self) -> bool {
        matches!(self.passed(), Some((Control { is_of_whole_suite: false, .. }, false)))
    }

    pub fn is_beyond_luck(&self) -> bool {
        self.standing().iter().any(|entry| matches!(entry, Entry::BeyondLuck))
    }

    pub fn has_failed_a_control(&self) -> bool {
        self.controls().any(|control| control.result.as_ref().is_some_and(TestResult::has_failed))
    }

    /// Whether it failed a control in which it ran without the rest of the suite.
    pub fn has_failed_alone(&self) -> bool {
        self.controls().any(|it| !it.is_of_whole_suite && it.result.as_ref().is_some_and(TestResult::has_failed))
    }

    /// Whether `test` failed in `trial` where it first did.
    pub fn fails_alike_in(&self, trial: &Trial, test: &str) -> bool {
        let first = self.observations().find_map(|it| it.failure.as_ref());
        let result = trial.results.get(test).filter(|result| result.has_failed());
        result.is_some_and(|result| first.is_none_or(|first| first.result.location == result.location))
    }

    /// Whether it passed one control and failed another.
    pub fn has_erratic_controls(&self) -> bool {
        let mut further = self.controls().filter(|it| it.purpose == Purpose::AgainstLuck && it.result.is_some());
        further.any(|control| control.has_passed() != self.has_passed_control())
    }

    /// Its failure in the latest quiet run of the whole suite that was made to explain its failures.
    pub fn quiet_failure(&self) -> Option<&TestResult> {
        let is_wanted =
            |it: &&Control| it.is_of_whole_suite && matches!(it.purpose, Purpose::Quiet | Purpose::Leftovers);
        self.controls().rfind(is_wanted)?.result.as_ref().filter(|result| result.has_failed())
    }
}
