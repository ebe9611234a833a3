//! Seeded make-believe suites, and a snapshot of the runs and verdicts that each of them gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use cotenant_scenarios::postgres::Guess;
use cotenant_scenarios::tenancy::Experiment;
use cotenant_scenarios::timing::WaitBehaviour;
use cotenant_scenarios::{Injection, Relevance, Resource, ScenarioId, ServerKind, Tests};
use serde_json::{Value, json};

use super::confirm::Round;
use super::findings::short_hash;
use super::history::History;
use super::jobs::Examines;
use super::tenancy::Tenancy;
use super::timing::Timing;
use crate::runner::{Outcome, TestResult};
use crate::support::error::Failure;
use crate::trial::{Conditions, Plan, Trial, TrialRunner};

const SUITES: u64 = 600;
const SHOWN_IN_FULL: u64 = 10;
const PASSES: [&[&str]; 6] =
    [&["writer"], &["writer"], &["writer", "shuffle"], &["shuffle"], &["slow"], &["redeliver"]];
const MADE_UP: &str = "zqxjvkwp";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trait {
    Sound,
    Silent,
    Skipped,
    MindsA,
    MindsB,
    MindsBoth,
    MindsOrder,
    MindsRowsOrOrder,
    MindsMadeUpRows,
    MindsManyRows,
    MindsBacklog,
    MindsAnyNeighbour,
    QuotesAGuess,
    NeedsTheFirstTest,
    PassesOnce,
    FailsOnce,
    Coin,
    Victim,
    SharesAFixture,
    Hindered,
    Bypasses,
    Renamed,
    WaitsBriefly,
    WaitsPlainly,
}

const TRAITS: [Trait; 23] = {
    use Trait::*;
    [
        Sound,
        Silent,
        Skipped,
        MindsA,
        MindsB,
        MindsBoth,
        MindsOrder,
        MindsRowsOrOrder,
        MindsMadeUpRows,
        MindsManyRows,
        MindsBacklog,
        MindsAnyNeighbour,
        QuotesAGuess,
        NeedsTheFirstTest,
        PassesOnce,
        Coin,
        Victim,
        SharesAFixture,
        Hindered,
        Bypasses,
        Renamed,
        WaitsBriefly,
        WaitsPlainly,
    ]
};

/// A number below `bound`. A hash gives it, so that it is the same with every release of every crate.
fn draw(seed: u64, purpose: &str, bound: usize) -> usize {
    usize::from_str_radix(&short_hash([&*seed.to_string(), purpose]), 16).unwrap() % bound
}

/// Each test that has traffic uses the tables `a` and `b`.
struct Suite {
    seed: u64,
    tests: Vec<(String, Trait)>,
    is_followed: bool,
    fails_fast: bool,
    /// The run in which the runner reaches no test.
    breaks_down_in: Option<usize>,
    most_runs: usize,
    plans: Vec<String>,
}

impl Suite {
    fn draw(seed: u64) -> Self {
        let one_in = |purpose, bound| draw(seed, purpose, bound) == 0;
        let has_a_batch = one_in("batch", 4);
        let test = |at: usize| match has_a_batch && draw(seed, &format!("in batch {at}"), 3) > 0 {
            true => (format!("t{at:02}"), Trait::MindsB),
            false => (format!("t{at:02}"), TRAITS[draw(seed, &format!("trait {at}"), TRAITS.len())]),
        };
        Self {
            seed,
            tests: (0..=draw(seed, "size", if has_a_batch { 14 } else { 5 })).map(test).collect(),
            is_followed: !one_in("unfollowed", 5),
            fails_fast: one_in("fails fast", 8),
            breaks_down_in: one_in("breaks down", 8).then(|| 2 + draw(seed, "breaks down in", 8)),
            most_runs: if one_in("budget", 8) { 2 + draw(seed, "most runs", 10) } else { usize::MAX },
            plans: vec![],
        }
    }

    fn run_test(&self, name: &str, kind: Trait, plan: &Plan, trial: &mut Trial) -> TestResult {
        let tests: Tests = self.is_followed.then(|| name.to_string()).into_iter().collect();
        let name_in_timeline = tests.first().map_or("", String::as_str);
        let is_placebo = matches!(plan.tenancy.experiment, Experiment::Placebo(_));
        let is_faithful = matches!(plan.tenancy.experiment, Experiment::Faithful { .. });
        let has_few_rows = is_faithful || matches!(plan.tenancy.experiment, Experiment::SameRows(_));
        let has_traffic = !matches!(kind, Trait::Silent | Trait::Bypasses | Trait::SharesAFixture);
        let aim = plan.tenancy.aims.as_ref().map_or(Some(&None), |aims| aims.get(name));
        let (mut tables, mut is_reordered) = (BTreeSet::new(), false);
        for scenario in plan.scenarios.iter().filter(|_| has_traffic && !is_placebo) {
            for table in ["a", "b"].map(Resource::table) {
                let is_in_focus = plan.focus.as_ref().is_none_or(|focus| focus.contains(&table));
                let is_aimed_at = match scenario.is_timing() {
                    true => !plan.timing.spares(name_in_timeline),
                    false => aim.is_some_and(|aim| aim.iter().all(|aim| *aim == table)),
                };
                if !is_in_focus || !is_aimed_at {
                    continue;
                }
                match scenario.name {
                    "shuffle" => is_reordered = true,
                    // No test minds a delay that is shorter than its sleep.
                    _ if plan
                        .timing
                        .delay_of(name_in_timeline)
                        .is_some_and(|delay| delay < Duration::from_millis(200)) => {}
                    _ => _ = tables.insert(table.name().to_string()),
                }
                trial.journal.add_injection(&tests, table, Injection::one(*scenario, "", Relevance::UnkeyedRead));
            }
        }
        if has_traffic {
            trial.reached.insert(name.into(), [ServerKind::Postgres].into());
        }
        let log = &mut trial.tenancy.neighbour_log;
        log.has_real_rows |= is_faithful && matches!(kind, Trait::MindsMadeUpRows | Trait::QuotesAGuess);
        log.is_short |= is_faithful && kind == Trait::MindsManyRows;
        log.was_paced |= is_faithful && kind == Trait::MindsBacklog;
        let is_crowded = !tables.is_empty();
        let has_earlier_failure = trial.tests(Outcome::Failed).next().is_some();
        let fails = match kind {
            Trait::Sound | Trait::Silent => false,
            Trait::Skipped if plan.scenarios.is_empty() => false,
            Trait::Skipped => return TestResult { outcome: Outcome::Skipped, ..TestResult::default() },
            Trait::MindsA | Trait::Renamed => tables.contains("a"),
            Trait::MindsB => tables.contains("b"),
            Trait::MindsBoth => tables.len() == 2,
            Trait::MindsOrder => is_reordered,
            Trait::MindsRowsOrOrder => is_reordered || is_crowded,
            Trait::MindsMadeUpRows | Trait::MindsBacklog => is_crowded && !is_faithful,
            Trait::MindsManyRows => is_crowded && !has_few_rows,
            Trait::MindsAnyNeighbour => !plan.scenarios.is_empty(),
            Trait::QuotesAGuess | Trait::Hindered | Trait::WaitsBriefly | Trait::WaitsPlainly => is_crowded,
            Trait::NeedsTheFirstTest => tables.contains("a") || (name != "t00" && trial.outcome("t00").is_none()),
            Trait::PassesOnce => self.plans.len() > 1,
            Trait::FailsOnce => self.plans.len() == 2,
            Trait::Coin => draw(self.seed, &format!("{name} in {}", self.plans.len()), 2) == 0,
            Trait::Victim | Trait::SharesAFixture => has_earlier_failure,
            Trait::Bypasses => trial.journal.injection_count() > 0,
        };
        if kind == Trait::Renamed {
            trial.stable_names.insert(name.into(), name.into());
        }
        if !fails {
            return TestResult::default();
        }
        let mut result = TestResult { location: Some("fixture.py:1".into()), ..TestResult::failed("no".into()) };
        if kind == Trait::Hindered {
            trial.journal.hindered.insert(tests);
        } else if kind == Trait::QuotesAGuess && plan.scenarios.iter().any(|it| it.adds_data()) {
            trial.tenancy.guessed(vec![Guess { value: MADE_UP.into(), table: "a".into(), column: "state".into() }]);
            let line = if is_faithful { draw(self.seed, "fails elsewhere", 2) } else { 0 };
            result.location = Some(format!("app.py:{line}"));
            result.message = Some(format!("'{MADE_UP}' is no state"));
        }
        result
    }
}

/// The timeline of a test that gave up `after` a delivery was held, and that goes on after 200 ms when it passes.
fn held_track(after: Duration) -> Value {
    let position = json!({ "kind": "delivery", "shape": 1, "in_body": true, "ordinal": 1, "nth": 1 });
    let candidate = json!({
        "position": position, "turn": 0, "names": [], "slack": Duration::from_millis(200), "is_last_record": false,
    });
    let delayed = json!({
        "candidate": candidate, "resource": "table:a", "text": "", "index": 0, "since": Duration::ZERO, "until": null,
        "overtakers": [],
    });
    json!({ "delays": [delayed], "ended": after })
}

fn describe(plan: &Plan) -> String {
    let experiment = match &plan.tenancy.experiment {
        Experiment::Usual => "",
        Experiment::Placebo(_) => " placebo",
        Experiment::Faithful { quoted, .. } if quoted.is_empty() => " faithful",
        Experiment::Faithful { .. } => " faithful, with quoted columns",
        Experiment::SameRows(_) => " same rows",
        _ => " other",
    };
    let mut line = format!("{} {:?}{experiment}", plan.label, plan.scenarios);
    plan.selection.iter().for_each(|tests| write!(line, " of {}", tests.join(",")).unwrap());
    plan.focus.iter().flatten().for_each(|resource| write!(line, " on {resource}").unwrap());
    for (test, resource) in plan.tenancy.aims.iter().flatten() {
        write!(line, " {test}→{}", resource.as_ref().map_or("all", Resource::name)).unwrap();
    }
    line
}

impl TrialRunner for Suite {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        if self.plans.len() >= self.most_runs {
            return Err(Failure::OutOfTime);
        }
        self.plans.push(describe(&plan));
        let mut trial = Trial::default();
        if self.breaks_down_in == Some(self.plans.len()) {
            return Ok(trial);
        }
        trial.journal.reached.entry(ServerKind::Postgres).or_default();
        let mut tracks = serde_json::Map::new();
        for (name, kind) in self.tests.iter().filter(|(name, _)| plan.selection.iter().all(|it| it.contains(name))) {
            let result = self.run_test(name, *kind, &plan, &mut trial);
            let has_failed = result.has_failed();
            trial.results.insert(name.clone(), TestResult { position: trial.results.len(), ..result });
            trial.followed.extend(self.is_followed.then(|| name.clone()));
            let gives_up_after = match kind {
                Trait::MindsA | Trait::MindsB | Trait::Coin | Trait::PassesOnce => Some(200),
                Trait::WaitsBriefly => Some(1000),
                Trait::WaitsPlainly => Some(5000),
                _ => None,
            };
            if let Some(after) = gives_up_after.filter(|_| plan.scenarios.iter().any(|it| it.is_timing())) {
                let test = if self.is_followed { name } else { "" };
                tracks.insert(test.into(), held_track(Duration::from_millis(after)));
            }
            if has_failed && self.fails_fast {
                break;
            }
        }
        trial.timeline = serde_json::from_value(json!({ "tests": tracks, "moments": 0 })).unwrap();
        Ok(trial)
    }

    fn conditions(&self) -> Conditions {
        Conditions { has_budget: self.most_runs < usize::MAX, ..Conditions::default() }
    }
}

/// For each test, its verdict, the rule that gave it, and the rest of what a report is made from.
async fn judge<M: Examines>(
    suite: &mut Suite,
    method: M,
    scenarios: &[ScenarioId],
    waiting: fn(&History<M>) -> Option<WaitBehaviour>,
) -> Vec<[String; 3]> {
    let rehearsal = suite.run(Plan::plain("rehearsal")).await.unwrap();
    let tests = Vec::from_iter(rehearsal.tests(Outcome::Passed).cloned());
    let round = Round { rehearsal: &rehearsal, scenarios, tests: &tests, selects: draw(suite.seed, "selects", 4) == 0 };
    let histories = Failure::unless_cut_short(method.examine(suite, round).await).unwrap().unwrap_or_default();
    let mut judged = vec![];
    for (test, it) in histories {
        let ruling = M::ruling(&it, false);
        let cause = it.cause().filter(|_| it.has_passed_control());
        let details = format!(
            "{test}: {} of {} failed, {} injected, alone: {}, cause: {:?}, waiting: {:?}, beside leftovers: {:?}",
            it.failures(),
            it.trials(),
            it.injections(),
            it.is_confirmed_alone(),
            cause.map(|it| (it.resource.name(), it.injection.scenario, it.is_certain, it.is_own)),
            waiting(&it),
            M::ruling(&it, true).verdict,
        );
        judged.push([format!("{:?}", ruling.verdict), ruling.rule.into(), details]);
    }
    judged
}

#[tokio::test]
async fn plans_and_verdicts() {
    let (mut in_full, mut in_short, mut rules) = (String::new(), String::new(), BTreeMap::<_, usize>::new());
    for seed in 0..SUITES {
        let names = PASSES[draw(seed, "pass", PASSES.len())];
        let scenarios = Vec::from_iter(names.iter().map(|name| ScenarioId::named(name).unwrap()));
        let mut suite = Suite::draw(seed);
        let judged = if scenarios[0].is_timing() {
            judge(&mut suite, Timing::default(), &scenarios, |it| Some(it.analysis()?.behaviour)).await
        } else {
            judge(&mut suite, Tenancy, &scenarios, |_| None).await
        };
        let traits = Vec::from_iter(suite.tests.iter().map(|(_, kind)| kind));
        let lines = suite.plans.iter().cloned().chain(judged.iter().map(|it| it.join("; ")));
        let story = format!("seed {seed}: {traits:?}\n  {}\n", Vec::from_iter(lines).join("\n  "));
        let initials: String = judged.iter().map(|[verdict, ..]| &verdict[..1]).collect();
        writeln!(in_short, "seed {seed}: {} runs, {initials} {}", suite.plans.len(), short_hash([&*story])).unwrap();
        if seed < SHOWN_IN_FULL {
            in_full += &story;
        }
        judged.into_iter().for_each(|[verdict, rule, _]| *rules.entry(format!("{verdict}: {rule}")).or_default() += 1);
    }
    let rules: String = rules.iter().map(|(rule, count)| format!("{count:4} {rule}\n")).collect();
    insta::assert_snapshot!(format!("{rules}\n{in_full}\n{in_short}"));
}

#[tokio::test]
async fn beside_a_flaky_test_a_budget_finishes_the_first_finding_before_it_begins_the_others() {
    let mut caught = vec![];
    for most_runs in 2..60 {
        let tests =
            [Trait::MindsA, Trait::MindsA, Trait::MindsA, Trait::FailsOnce].into_iter().zip(["a", "b", "c", "d"]);
        let tests = tests.map(|(kind, name)| (name.into(), kind)).collect();
        let mut suite =
            Suite { tests, most_runs, is_followed: true, fails_fast: false, breaks_down_in: None, ..Suite::draw(0) };
        let judged = judge(&mut suite, Tenancy, &[ScenarioId::named("writer").unwrap()], |_| None).await;
        caught.push(judged.iter().filter(|[verdict, ..]| verdict == "Caught").count());
    }
    caught.dedup();
    assert_eq!(caught, [0, 1, 3]);
}
