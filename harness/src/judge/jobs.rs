//! Splits the tests of a round among jobs that run side by side.
//!
//! Jobs have their own databases, and share all else: ports, files, roles and the processor. So a failure in a job never
//! stands by itself. A catch has to fail once more with nothing beside it, and any other failure is judged anew.

use std::collections::BTreeMap;
use std::time::Duration;

use cotenant_scenarios::heuristics::test_names::TestName;

use super::confirm::{Confirms, Round};
use super::history::{Entry, Histories, History, judge_anew};
use super::verdict::{CUT_SHORT, is_erratic};
use crate::report::Verdict;
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Conditions, Plan, Trial, TrialRunner};

/// A method in one round.
pub trait Examines: Confirms {
    /// Whether its tests can be judged apart from each other.
    const CAN_BE_SPLIT: bool = true;

    /// Makes a plan into a trial of this round.
    fn plan(&self, trial: Plan) -> Plan {
        trial
    }

    /// Makes all the runs of the round.
    async fn examine(&self, trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure> {
        Self::investigate(trial_runner, round).await
    }
}

/// Makes the round in as many jobs as the user and the suite allow.
pub async fn examine<M: Examines>(lab: &mut Lab<'_>, method: &M, round: Round<'_>) -> Result<Histories<M>, Failure> {
    if !M::CAN_BE_SPLIT {
        return method.examine(lab, round).await;
    }
    let Round { rehearsal, tests, .. } = round;
    let (followed, others): (Vec<_>, Vec<_>) = tests.iter().cloned().partition(|it| rehearsal.followed.contains(it));
    let mut jobs = lab.jobs().await?;
    if jobs > 1 && others.iter().any(|test| rehearsal.is_test(test)) {
        lab.give_up_jobs("the runner cannot select tests");
        jobs = 1;
    }
    let parts = split(&followed, rehearsal, jobs);
    if parts.len() > 1
        && let Some(histories) = examine_parts(lab, method, round, &parts).await?
    {
        return settle(lab, method, round, histories).await;
    }
    method.examine(lab, round).await
}

/// `None` if a job went wrong as a whole.
async fn examine_parts<M: Examines>(
    lab: &mut Lab<'_>,
    method: &M,
    round: Round<'_>,
    parts: &[Vec<String>],
) -> Result<Option<Histories<M>>, Failure> {
    let work = async |job: &mut Lab<'_>, part: &Vec<String>| {
        method.examine(&mut InJob(job), Round { tests: part, selects: true, ..round }).await
    };
    let mut histories = Histories::new();
    for result in lab.side_by_side(parts, work).await? {
        match Failure::unless_cut_short(result) {
            Ok(of_job) => histories.extend(of_job.unwrap_or_default()),
            Err(Failure::Blocked(why)) => {
                lab.give_up_jobs(&format!("in a job, {why}"));
                return Ok(None);
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(Some(histories))
}

/// Makes sure, with nothing else running, of every failure in the jobs.
async fn settle<M: Examines>(
    lab: &mut Lab<'_>,
    method: &M,
    round: Round<'_>,
    mut histories: Histories<M>,
) -> Result<Histories<M>, Failure> {
    // A job gives its catches more trials only for the randomness that it has seen itself.
    let shows_randomness = histories.values().any(|it| is_erratic(it) || it.has_erratic_controls());
    let is_catch = |it: &History<M>| M::ruling(it, false).verdict == Verdict::Caught && it.is_confirmed_alone();
    let is_doubtful =
        |(test, it): &(&String, &History<M>)| it.failures() > 0 || (it.trials() == 0 && round.rehearsal.is_test(test));
    let doubtful = histories.iter().filter(is_doubtful).map(|(test, _)| test.clone());
    let (mut caught, mut disputed): (Vec<_>, Vec<_>) =
        doubtful.partition(|test| !shows_randomness && is_catch(&histories[test]));

    if !caught.is_empty() {
        let plan = Plan::new("one-job", round.scenarios).only(&caught);
        let trial = Failure::unless_cut_short(lab.run(method.plan(plan)).await)?;
        let has_failed = |test: &String| trial.as_ref().is_some_and(|it| it.outcome(test) == Some(Outcome::Failed));
        disputed.extend(caught.extract_if(.., |test| !has_failed(test)));
    }
    if disputed.is_empty() {
        return Ok(histories);
    }
    let Some(anew) =
        Failure::unless_cut_short(method.examine(lab, Round { tests: &disputed, selects: true, ..round }).await)?
    else {
        for test in disputed {
            histories.entry(test).and_modify(|it| it.add(Entry::Excused(CUT_SHORT)));
        }
        return Ok(histories);
    };
    if let Some((test, _)) = anew.iter().find(|(_, it)| it.trials() > 0 && it.failures() == 0) {
        lab.give_up_jobs(&format!("{test} passes by itself, and did not beside another job"));
    }
    judge_anew(&mut histories, anew);
    Ok(histories)
}

/// At most `jobs` parts of about the same duration. Each has tests that ran one after another, with their subtests.
fn split(tests: &[String], rehearsal: &Trial, jobs: usize) -> Vec<Vec<String>> {
    let mut by_parent: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
    tests
        .iter()
        .for_each(|test| by_parent.entry(TestName(test).parents().next().unwrap_or(test)).or_default().push(test));
    let mut groups: Vec<_> = by_parent.into_values().collect();
    groups.sort_by_key(|group| rehearsal.results[group[0]].position);
    let duration = |group: &Vec<&String>| -> Duration {
        let leaves = group.iter().map(|test| &rehearsal.results[*test]).filter(|result| !result.is_container);
        leaves.map(|result| result.duration).sum::<Duration>().max(Duration::from_millis(1))
    };
    let whole: Duration = groups.iter().map(duration).sum();
    let mut parts = vec![vec![]; jobs];
    let mut before = Duration::ZERO;
    for group in &groups {
        let middle = (before + duration(group) / 2).div_duration_f64(whole);
        parts[((middle * jobs as f64) as usize).min(jobs - 1)].extend(group.iter().copied().cloned());
        before += duration(group);
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// Ends a job whose command fails with no test to blame, since a run of selected tests has no result for that.
struct InJob<'a, R>(&'a mut R);

impl<R: TrialRunner> TrialRunner for InJob<'_, R> {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let trial = self.0.run(plan).await?;
        if !trial.succeeded && trial.tests(Outcome::Failed).next().is_none() {
            return Err(Failure::Blocked("the command failed though no test did".into()));
        }
        Ok(trial)
    }

    fn conditions(&self) -> Conditions {
        self.0.conditions()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::TestResult;

    fn parts(seconds_by_test: &[(&str, u64)], jobs: usize) -> Vec<String> {
        let result = |(position, (test, seconds)): (usize, &(&str, u64))| {
            (test.to_string(), TestResult { position, duration: Duration::from_secs(*seconds), ..Default::default() })
        };
        let rehearsal = Trial { results: seconds_by_test.iter().enumerate().map(result).collect(), ..Trial::default() };
        let tests = Vec::from_iter(rehearsal.results.keys().cloned());
        split(&tests, &rehearsal, jobs).iter().map(|part| part.join(" ")).collect()
    }

    #[test]
    fn parts_keep_the_order_of_the_run_and_take_about_as_long() {
        assert_eq!(parts(&[("d", 1), ("c", 1), ("b", 1), ("a", 3)], 2), ["d c b", "a"]);
        assert_eq!(parts(&[("p::A/x", 1), ("p::A/y", 1), ("p::B", 0)], 8), ["p::A/x p::A/y", "p::B"]);
        assert!(parts(&[], 2).is_empty());
    }
}
