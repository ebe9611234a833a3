use cotenant_scenarios::tenancy::Experiment;
use cotenant_scenarios::{Relevance, ServerKind};

use super::*;
use crate::report::Verdict::{self, *};
use crate::runner::Outcome;

/// What a make-believe test can tell about the run it is in.
struct Moment<'a> {
    crowded: &'a BTreeSet<&'static str>,
    earlier: &'a Trial,
    plan: &'a Plan,
    run: usize,
}

/// Returns whether the test passes.
type Behaviour = fn(&Moment<'_>) -> bool;

/// Every test reads tables `a` and `b`, in that order.
struct Suite {
    tests: Vec<(&'static str, Behaviour)>,
    is_followed: bool,
    fails_fast: bool,
    runs: usize,
    /// The run in which the runner reaches no test.
    breaks_down_in: Option<usize>,
}

impl TrialRunner for Suite {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        self.runs += 1;
        if self.breaks_down_in == Some(self.runs) {
            return Ok(Trial::default());
        }
        let in_focus = |table: &&str| {
            !plan.scenarios.is_empty()
                && !matches!(plan.tenancy.experiment, Experiment::Placebo(_))
                && plan.focus.as_ref().is_none_or(|focus| focus.contains(&Resource::table(table)))
        };
        let mut trial = Trial::default();
        for (name, behaviour) in
            self.tests.iter().filter(|(name, _)| plan.selection.iter().all(|only| only.contains(&name.to_string())))
        {
            let is_aim = |table: &&str| {
                let aim = plan.tenancy.aims.as_ref().map_or(Some(&None), |aims| aims.get(*name));
                aim.is_some_and(|aim| aim.iter().all(|aim| aim.name() == *table))
            };
            let crowded: BTreeSet<_> = ["a", "b"].into_iter().filter(in_focus).filter(is_aim).collect();
            let tests = self.is_followed.then(|| name.to_string()).into_iter().collect();
            for table in &crowded {
                trial.journal.add_injection(
                    &tests,
                    Resource::table(table),
                    Injection::one(ScenarioId::named("writer").unwrap(), "", Relevance::UnkeyedRead),
                );
            }
            let passes = behaviour(&Moment { crowded: &crowded, earlier: &trial, plan: &plan, run: self.runs });
            trial.results.insert(
                name.to_string(),
                TestResult {
                    position: trial.results.len(),
                    ..if passes { TestResult::default() } else { TestResult::failed(String::new()) }
                },
            );
            trial.reached.insert(name.to_string(), [ServerKind::Postgres].into());
            trial.journal.reached.entry(ServerKind::Postgres).or_default();
            trial.followed.extend(tests.iter().cloned());
            if !passes && self.fails_fast {
                break;
            }
        }
        Ok(trial)
    }
}

const SOUND: (&str, Behaviour) = ("sound", |_| true);
const OWNS_A: (&str, Behaviour) = ("owns a", |now| !now.crowded.contains("a"));

fn suite(tests: &[(&'static str, Behaviour)]) -> Suite {
    Suite { tests: tests.into(), is_followed: true, fails_fast: false, runs: 0, breaks_down_in: None }
}

/// Each test's verdict and, if it is certain, the table to blame.
async fn judge(suite: &mut Suite) -> Vec<(Verdict, Option<String>)> {
    let rehearsal = suite.run(Plan::default()).await.unwrap();
    let tests: Vec<_> = rehearsal.tests(Outcome::Passed).cloned().collect();
    let scenarios = &[ScenarioId::named("writer").unwrap()];
    let round = Round { rehearsal: &rehearsal, scenarios, tests: &tests, selects: false };
    let cases = Tenancy::investigate(suite, round).await.unwrap();
    let blamed = |case: &History<Tenancy>| {
        case.cause()
            .filter(|cause| cause.is_certain && case.has_passed_control())
            .map(|cause| cause.resource.name().into())
    };
    let judged = |name: &str| {
        cases.get(name).map_or((AlreadyFailing, None), |case| (Tenancy::ruling(case, false).verdict, blamed(case)))
    };
    suite.tests.iter().map(|(name, _)| judged(name)).collect()
}

fn caught_on_a() -> (Verdict, Option<String>) {
    (Caught, Some("a".into()))
}

#[tokio::test]
async fn a_clean_suite_costs_one_pass() {
    let mut suite = suite(&[SOUND]);
    assert_eq!(judge(&mut suite).await, [(Survived, None)]);
    assert_eq!(suite.runs, 2);
}

#[tokio::test]
async fn the_table_to_blame_is_found_by_experiment_with_or_without_selection() {
    for is_followed in [true, false] {
        assert_eq!(
            judge(&mut Suite { is_followed, ..suite(&[OWNS_A, SOUND]) }).await,
            [caught_on_a(), (Survived, None)]
        );
    }
}

#[tokio::test]
async fn the_victim_of_another_failure_is_not_accused() {
    let victim: Behaviour = |now| now.earlier.tests(Outcome::Failed).count() == 0;
    assert_eq!(judge(&mut suite(&[OWNS_A, ("victim", victim)])).await, [caught_on_a(), (Unstable, None)]);
}

#[tokio::test]
async fn a_test_that_flakes_on_its_own_is_unstable() {
    assert_eq!(judge(&mut suite(&[("flaky", |now| now.run != 2)])).await, [(Unstable, None)]);
}

#[tokio::test]
async fn tests_that_fail_fast_kept_from_running_are_run() {
    let mut suite = Suite { fails_fast: true, ..suite(&[OWNS_A, ("owns a too", OWNS_A.1), SOUND]) };
    assert_eq!(judge(&mut suite).await, [caught_on_a(), caught_on_a(), (Survived, None)]);
}

#[tokio::test]
async fn a_test_that_needs_its_predecessor_is_confirmed_in_whole_runs() {
    let follower: Behaviour = |now| now.earlier.outcome("sound").is_some() && !now.crowded.contains("a");
    assert_eq!(judge(&mut suite(&[SOUND, ("then", follower)])).await, [(Survived, None), caught_on_a()]);
}

#[tokio::test]
async fn a_test_that_passes_only_once_is_caught_with_no_neighbour_to_blame() {
    assert_eq!(judge(&mut suite(&[("once", |now| now.run == 1)])).await, [(Caught, None)]);
}

#[tokio::test]
async fn a_test_that_fails_beside_a_placebo_is_not_accused_with_or_without_selection() {
    for is_followed in [true, false] {
        let fragile: (_, Behaviour) = ("fragile", |now| now.plan.scenarios.is_empty());
        let mut suite = Suite { is_followed, ..suite(&[OWNS_A, fragile]) };
        assert_eq!(judge(&mut suite).await, [caught_on_a(), (Unstable, None)]);
    }
}

#[tokio::test]
async fn no_coin_is_accused_in_a_thousand_suites_and_a_flaw_beside_them_is_always_caught() {
    const NAMES: [&str; 12] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7", "c8", "c9", "ca", "cb"];
    let coin: Behaviour = |now| {
        let hash = crate::judge::findings::short_hash([&*format!("{} {}", now.run, now.earlier.results.len())]);
        hash.as_str() < "8"
    };
    // Luck is only looked for once some test has shown it. This one fails the pass, and nothing after it.
    let erratic: (_, Behaviour) = ("erratic", |now| now.run % 1000 != 2);
    let tests: Vec<_> = NAMES.map(|name| (name, coin)).into_iter().chain([erratic, OWNS_A]).collect();
    for start in 0..1000 {
        let mut verdicts = judge(&mut Suite { runs: start * 1000, ..suite(&tests) }).await;
        assert_eq!(verdicts.pop(), Some(caught_on_a()));
        assert!(verdicts.iter().all(|(verdict, _)| *verdict != Caught), "in suite {start}");
    }
}

#[tokio::test]
async fn a_runner_that_breaks_down_once_loses_no_finding() {
    // The rehearsal, two trials, the control, a trial for each table, and one for both.
    for run in 2..=7 {
        let mut suite = Suite { breaks_down_in: Some(run), ..suite(&[("owns all", |now| now.crowded.len() < 2)]) };
        assert_eq!(judge(&mut suite).await[0].0, Caught, "in run {run}");
    }
}

fn many(count: usize, behaviour: Behaviour) -> Vec<(&'static str, Behaviour)> {
    (0..count).map(|number| (&*format!("test {number}").leak(), behaviour)).collect()
}

const OWNS_B: Behaviour = |now| !now.crowded.contains("b");

#[tokio::test]
async fn many_failures_take_few_runs() {
    for (count, most_runs) in [(40, 12), (300, 20)] {
        let mut suite = suite(&many(count, OWNS_B));
        assert_eq!(judge(&mut suite).await, vec![(Caught, Some("b".into())); count]);
        assert!(suite.runs <= most_runs, "{count} tests took {} runs", suite.runs);
    }
}

#[tokio::test]
async fn in_a_batch_no_victim_of_one_other_test_is_accused_wherever_it_runs() {
    let victim: Behaviour = |now| now.earlier.outcome("test 2") != Some(Outcome::Failed);
    for place in 3..=12 {
        let mut tests = many(12, OWNS_B);
        tests.insert(place, ("victim", victim));
        let mut verdicts = judge(&mut suite(&tests)).await;
        assert_eq!(verdicts.remove(place), (Unstable, None));
        assert_eq!(verdicts, vec![(Caught, Some("b".into())); 12]);
    }
}

#[tokio::test]
async fn in_a_batch_a_wrong_guess_at_the_table_is_put_right() {
    let tests = [many(8, OWNS_B), vec![OWNS_A]].concat();
    assert_eq!(judge(&mut suite(&tests)).await.pop(), Some(caught_on_a()));
}
