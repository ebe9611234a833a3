//! Finds the test whose leftovers fail another.
//!
//! ```text
//! all who leave data, then their victims ─▶ each victim alone ─▶ half of its candidates, … ─▶ one, until it has three trials
//! ```
//!
//! Every run starts from the database and the topics as the rehearsal found them, and is an order in which the runner could have run the
//! tests. Nothing is made up.

mod findings;
mod listings;
pub mod wipes;

use std::time::Duration;

use cotenant_scenarios::tenancy::TenancyRequest;
use cotenant_scenarios::{Injection, Relevance, Resource, ScenarioId};

use super::confirm::rate::confirm_by_rate;
use super::confirm::{Confirms, Round};
use super::history::{Cause, Entry, Histories, History, Purpose, Records, Ruling};
use super::jobs::Examines;
use super::pass::Judged;
use super::verdict::{self, CUT_SHORT, TRIALS, unstable};
use crate::report::Place;
use crate::runner::{Outcome, TestResult};
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::pairs::{Batch, Candidate, CleanStart, Pairs};
use crate::trial::{Conditions, Plan, Trial, TrialRunner};

/// Each victim that wipes needs a run of its own, so only the likeliest get one.
const MOST_BATCHES: usize = 4;
const NO_CLEAN_START: &str = "`siblings` left out some tests, because there is no copy of their database from before the \
    rehearsal. It is made only of the one in the server's URL, up to 64 MB, if no other role has rights in it.";
const NO_HIDING: &str = "`siblings` left out some tests, because the rehearsal's records cannot be hidden from them, or \
    there is no copy of their database from before it.";
const NO_SINGLE_CULPRIT: Ruling = unstable("it failed after other tests, and not after any one of them");
const FIXED_ORDER: Ruling =
    unstable("it fails after a later test, but the suite needs its order: other tests build on what that one leaves");

#[derive(Clone)]
pub struct Siblings;

/// The test that another fails after.
#[derive(Clone, Default)]
pub struct Polluter {
    test: String,
    /// Its first to each resource that the other uses, the likeliest first.
    writes: Vec<Write>,
}

#[derive(Clone)]
struct Write {
    resource: Resource,
    sql: String,
    place: Option<Place>,
}

/// Returns whether there was a pair to try.
pub async fn judge(lab: &mut Lab<'_>, rehearsal: &Trial, judged: &mut Judged) -> Result<bool, Failure> {
    Ok(judge_leftovers(lab, rehearsal, judged).await? | listings::judge(lab, rehearsal, judged).await?)
}

async fn judge_leftovers(lab: &mut Lab<'_>, rehearsal: &Trial, judged: &mut Judged) -> Result<bool, Failure> {
    let (mut tests, pairs, clean_start) = (judged.open(rehearsal), Pairs::of(rehearsal), lab.clean_start());
    if pairs.batches(&tests).next().is_none() || !lab.has_copies().await? {
        return Ok(false);
    }
    let unclean = Vec::from_iter(tests.extract_if(.., |test| !pairs.can_start_clean(test, clean_start)));
    for resource in pairs.batches(&unclean).take(MOST_BATCHES).flat_map(|batch| batch.victims.into_values()) {
        lab.context.totals.warnings.insert(if resource.is_topic() { NO_HIDING } else { NO_CLEAN_START }.into());
    }
    let batches = pairs.batches(&tests).take(MOST_BATCHES + 1).count();
    if batches == 0 {
        return Ok(true);
    }
    if batches > MOST_BATCHES {
        let note =
            format!("`siblings` tried only {MOST_BATCHES} of the tests that wipe a table after they have used it.");
        lab.context.totals.warnings.insert(note);
    }
    let round = Round { rehearsal, scenarios: &[ScenarioId::SIBLINGS], tests: &tests, selects: true };
    let histories = judged.examine(lab, &Siblings, round).await?;
    // Only a run shows that a broker or a producer keeps records from being hidden.
    let mut victims = pairs.batches(&tests).take(MOST_BATCHES).flat_map(|batch| batch.victims);
    if let Some((test, _)) = victims.find(|(test, resource)| resource.is_topic() && !histories.contains_key(test)) {
        let note = format!(
            "`siblings` could not judge {test}. It needs earlier tests, or meets records that cannot be hidden, as with acks=0 or an old broker."
        );
        lab.context.totals.warnings.extend(lab.context.totals.cut_short.is_none().then_some(note));
    }
    Ok(true)
}

/// For a test that failed the rehearsal and has since passed. Its history, if one earlier test is the cause.
pub async fn polluter_in_rehearsal(
    trial_runner: &mut impl TrialRunner,
    rehearsal: &Trial,
    test: &str,
    clean_start: CleanStart,
) -> Result<Option<History<Siblings>>, Failure> {
    let pairs = Pairs::of(rehearsal);
    let mut candidates = if pairs.can_start_clean(test, clean_start) { pairs.candidates(test) } else { vec![] };
    candidates.retain(|it| it.test != test && rehearsal.ran_before(it.test, test));
    let mut history = History::default();
    history.add_trial(rehearsal, test, Duration::ZERO);
    let Some(own) = narrow(trial_runner, test, candidates, &mut history).await? else { return Ok(None) };
    let plans = [&plan_after(test, &own), &control(&[test.into()])];
    let mut forced = Forced::after(trial_runner, test, &own);
    let mut history = confirm_by_rate(&mut forced, test, plans).await?;
    history.iter_mut().for_each(|history| blame(history, &own, &forced.polluter));
    Ok(history)
}

/// Notes what the victims met as an injection, since nothing on the wire shows it.
struct Forced<'a, R> {
    trial_runner: &'a mut R,
    victims: Vec<(&'a str, (Resource, Injection))>,
    polluter: Polluter,
}

impl<'a, R> Forced<'a, R> {
    /// `own` are the places of the one test that runs ahead of `victim`.
    fn after(trial_runner: &'a mut R, victim: &'a str, own: &[Candidate<'_>]) -> Self {
        let write = |it: &Candidate<'_>| Write { resource: it.resource.clone(), sql: it.statement.into(), place: None };
        let polluter = Polluter { test: own[0].test.into(), writes: own.iter().map(write).collect() };
        Self { trial_runner, victims: vec![(victim, injection(&own[0]))], polluter }
    }
}

impl<R: TrialRunner> TrialRunner for Forced<'_, R> {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let is_trial = !plan.scenarios.is_empty();
        let mut trial = self.trial_runner.run(plan).await?;
        for (test, (resource, injection)) in self.victims.iter().filter(|_| is_trial) {
            trial.journal.add_injection(&[test.to_string()].into(), resource.clone(), injection.clone());
        }
        for write in &mut self.polluter.writes {
            write.place =
                write.place.take().or_else(|| Place::parse(&trial.place_of(&self.polluter.test, &write.sql)?));
        }
        Ok(trial)
    }

    fn conditions(&self) -> Conditions {
        self.trial_runner.conditions()
    }
}

fn injection(candidate: &Candidate<'_>) -> (Resource, Injection) {
    (candidate.resource.clone(), Injection::one(ScenarioId::SIBLINGS, candidate.statement, Relevance::UnkeyedRead))
}

fn control(tests: &[String]) -> Plan {
    Plan::new("control", &[]).only(tests).unrehearsed()
}

fn plan_after(test: &str, candidates: &[Candidate<'_>]) -> Plan {
    let mut candidates = candidates.to_vec();
    candidates.sort_by_key(|it| !it.wipes);
    Plan {
        after: tests_of(&candidates).into_iter().map(String::from).collect(),
        tenancy: TenancyRequest::aimed_at_none(),
        finds_places: tests_of(&candidates).len() == 1,
        ..Plan::new("confirm", &[ScenarioId::SIBLINGS]).only(&[test.into()]).unrehearsed()
    }
}

fn tests_of<'a>(candidates: &[Candidate<'a>]) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    candidates.iter().map(|it| it.test).filter(|test| seen.insert(*test)).collect()
}

/// `own` are the culprit's places.
fn blame(history: &mut History<Siblings>, own: &[Candidate<'_>], polluter: &Polluter) {
    history.add(Entry::Blamed(Cause::likeliest(&Vec::from_iter(own.iter().map(injection)), true)));
    history.add(Entry::Concluded(polluter.clone()));
}

/// Halves the candidates until those of one test are left. One that stands out is tried first, by itself.
async fn narrow<'a>(
    trial_runner: &mut impl TrialRunner,
    test: &str,
    mut candidates: Vec<Candidate<'a>>,
    history: &mut History<Siblings>,
) -> Result<Option<Vec<Candidate<'a>>>, Failure> {
    let mut may_guess = true;
    while let tests @ [first, _, ..] = &tests_of(&candidates)[..] {
        let mut others = candidates.iter().filter(|it| it.test != *first);
        let stands_out = others.next().is_some_and(|next| next.likelihood < candidates[0].likelihood);
        let tried = &tests[..if std::mem::take(&mut may_guess) && stands_out { 1 } else { tests.len() / 2 }];
        let (tried, rest): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| tried.contains(&it.test));
        let trial = trial_runner.run(plan_after(test, &tried)).await?;
        let has_failed = history.fails_alike_in(&trial, test) && history.add_trial(&trial, test, Duration::ZERO);
        candidates = if has_failed { tried } else { rest };
    }
    Ok(Some(candidates).filter(|own| !own.is_empty()))
}

/// Returns the run, and the victims that fail it.
async fn pass(
    trial_runner: &mut impl TrialRunner,
    rehearsal: &Trial,
    Batch { leavers, victims, is_left_by_rehearsal }: &Batch,
    histories: &mut Histories<Siblings>,
) -> Result<(Trial, Vec<String>), Failure> {
    let tests = Vec::from_iter(victims.keys().cloned());
    let plan = Plan {
        tenancy: TenancyRequest::aimed_at_none(),
        ..Plan::new("siblings", &[ScenarioId::SIBLINGS]).only(&tests)
    };
    let plan = if rehearsal.takes_order {
        let rest = tests.iter().filter(|test| !leavers.contains(test));
        Plan { is_ordered: true, ..plan.only(&Vec::from_iter(leavers.iter().chain(rest).cloned())).unrehearsed() }
    } else if *is_left_by_rehearsal {
        plan
    } else {
        Plan { after: leavers.clone(), ..plan.unrehearsed() }
    };
    let met = Injection::one(ScenarioId::SIBLINGS, "", Relevance::UnkeyedRead);
    let victims = victims.iter().map(|(test, resource)| (&**test, (resource.clone(), met.clone()))).collect();
    let trial = Forced { trial_runner, victims, polluter: Polluter::default() }.run(plan).await?;
    let mut has_failed = |test: &String| {
        trial.outcome(test).is_some()
            && histories.entry(test.clone()).or_default().add_trial(&trial, test, Duration::ZERO)
    };
    let failed = tests.into_iter().filter(&mut has_failed).collect();
    Ok((trial, failed))
}

/// Names the test that `test` fails after. It has failed `pass`, and passed alone.
async fn confirm(
    trial_runner: &mut impl TrialRunner,
    (rehearsal, pairs, pass): (&Trial, &Pairs<'_>, &Trial),
    test: &str,
    history: &mut History<Siblings>,
) -> Result<(), Failure> {
    let mut candidates = pairs.candidates(test);
    // In one run it cannot have met its own data.
    candidates.retain(|it| it.test != test || !rehearsal.takes_order);
    let Some(own) = narrow(trial_runner, test, candidates, history).await? else {
        history.add(Entry::Excused(NO_SINGLE_CULPRIT));
        return Ok(());
    };
    let mut forced = Forced::after(trial_runner, test, &own);
    for _ in 0..TRIALS.saturating_sub(history.trials()).max(1) {
        let trial = forced.run(plan_after(test, &own)).await?;
        if !history.fails_alike_in(&trial, test) {
            history.add(Entry::Excused(NO_SINGLE_CULPRIT));
            return Ok(());
        }
        history.add_trial(&trial, test, Duration::ZERO);
    }
    let mut followers = pairs.followers(own[0].test, own[0].resource);
    let does_without = |follower: &str| {
        rehearsal.takes_order
            && pass.outcome(follower) == Some(Outcome::Passed)
            && pass.ran_before(follower, own[0].test)
    };
    followers.retain(|follower| follower != test && own[0].test != test && !does_without(follower));
    if !followers.is_empty() && forced.run(control(&followers)).await?.tests(Outcome::Failed).next().is_some() {
        history.add(Entry::Excused(FIXED_ORDER));
    }
    blame(history, &own, &forced.polluter);
    Ok(())
}

async fn try_batches(
    trial_runner: &mut impl TrialRunner,
    Round { rehearsal, tests, .. }: Round<'_>,
    histories: &mut Histories<Siblings>,
) -> Result<(), Failure> {
    let pairs = Pairs::of(rehearsal);
    for batch in pairs.batches(tests).take(MOST_BATCHES) {
        let (pass, failed) = pass(trial_runner, rehearsal, &batch, histories).await?;
        if failed.is_empty() {
            continue;
        }
        let together = trial_runner.run(control(&failed)).await?;
        for test in &failed {
            let Some(history) = histories.get_mut(test) else { continue };
            let is_beside_a_candidate = || {
                pairs.candidates(test).iter().any(|it| it.test != test && failed.iter().any(|other| other == it.test))
            };
            let passes_alone = history.add_control(Purpose::Quiet, false, &together, test)
                || (is_beside_a_candidate() && {
                    let alone = trial_runner.run(control(std::slice::from_ref(test))).await?;
                    history.add_control(Purpose::Quiet, false, &alone, test)
                });
            if passes_alone {
                confirm(trial_runner, (rehearsal, &pairs, &pass), test, history).await?;
            } else {
                // It needs the tests before it, or there is no clean start. The other scenarios judge it.
                histories.remove(test);
            }
        }
    }
    Ok(())
}

impl Records for Siblings {
    type Record = ();
    type Conclusion = Polluter;

    fn record(_: &Trial, _: &str, _: &TestResult, _: Duration) {}
}

impl Confirms for Siblings {
    fn ruling(history: &History<Self>, others_left_data: bool) -> Ruling {
        verdict::unless_at_fault(history).unwrap_or_else(|| verdict::of_failures(history, others_left_data))
    }

    async fn investigate(trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure> {
        let mut histories = Histories::new();
        if Failure::unless_cut_short(try_batches(trial_runner, round, &mut histories).await)?.is_none() {
            let is_open = |it: &&mut History<Self>| it.failures() > 0 && it.cause().is_none() && it.excuse().is_none();
            histories.values_mut().filter(is_open).for_each(|history| history.add(Entry::Excused(CUT_SHORT)));
        }
        Ok(histories)
    }

    fn set_aside(_: &mut Histories<Self>, _: &mut Vec<String>) {}
}

impl Examines for Siblings {
    const CAN_BE_SPLIT: bool = false;
}
