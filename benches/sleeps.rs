//! How reliably `check` tells sleeps from waits, how near its tolerances are, and what `slow` costs
//! a suite with much set-up.
//!
//! `cargo bench --bench sleeps [-- ROUNDS [AT_ONCE]]` checks each suite 5 times, first alone and then with every core
//! busy. The suites mostly sleep, so several can run at once.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cotenant_tests::{Cotenant, is_flawed, with_every_core_busy};

const CHECK: &str = "check --scenario slow,late-join";
const SUITES: [(&str, &[&str]); 6] = [
    ("python", &["pytest", "test_sleeps.py"]),
    ("go", &["go", "test", "./sleeps"]),
    ("node", &["node", "--test", "sleeps.test.js"]),
    ("python", &["pytest", "test_jobs.py"]),
    ("go", &["go", "test", "./jobs"]),
    ("node", &["node", "--test", "jobs/jobs.test.cjs"]),
];

/// By test, how often it got each verdict.
type Tally = BTreeMap<String, BTreeMap<String, usize>>;

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (rounds, at_once) = (numbers.next().unwrap_or(5), numbers.next().unwrap_or(1));
    set_up_cost();
    tolerances();
    show("no added load", &tally(rounds, at_once));
    with_every_core_busy(|| show("every core busy", &tally(rounds, at_once)));
}

fn set_up_cost() {
    let cotenant = Cotenant::on_both("python");
    let ratio = |_| {
        let check = cotenant.run("check --scenario slow", &["pytest", "test_more_waits.py", "-k", "bulk"]);
        let seconds = |run: usize| Some(check.list("runs").get(run)?["seconds"].as_f64().unwrap());
        Some(seconds(1)? / seconds(0)?)
    };
    let mut ratios: Vec<_> = (0..5).filter_map(ratio).collect();
    ratios.sort_by(f64::total_cmp);
    println!("2,000 set-up writes, time under slow / time of the rehearsal: {ratios:.2?}");
}

/// The worker takes about a millisecond, so the true figure is the length of the sleep.
fn tolerances() {
    let check = Cotenant::on_both("python")
        .run(CHECK, &["pytest", "test_sleeps.py", "-k", "flawed and (worker or into or notify)"]);
    for finding in check.list("findings").iter().filter(|finding| finding["kind"] == "sleep") {
        println!("{:<64} tolerance {:>5} ms", finding["test"].as_str().unwrap(), finding["tolerance_ms"].to_string());
    }
    println!("found in {} extra runs", check.list("runs").iter().filter(|run| run["label"] == "tolerance").count());
}

/// Every other round of the Python suite has an unrelated poller.
fn tally(rounds: usize, at_once: usize) -> Tally {
    let jobs = Mutex::new(SUITES.iter().flat_map(|suite| (0..rounds).map(move |round| (suite, round))));
    let tally = Mutex::new(Tally::new());
    let next_job = || jobs.lock().unwrap().next();
    let work = || {
        while let Some(((language, command), round)) = next_job() {
            let cotenant = Cotenant::on_both(language).env("POLLER", ["", "1"][round % 2]);
            for (test, verdict) in cotenant.run(CHECK, command).verdicts() {
                *tally.lock().unwrap().entry(test.into()).or_default().entry(verdict.into()).or_default() += 1;
            }
        }
    };
    std::thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    tally.into_inner().unwrap()
}

fn show(load: &str, tally: &Tally) {
    println!("\n{load}");
    for (test, verdicts) in tally {
        let is_right = if is_flawed(test) { verdicts.keys().eq(["caught"]) } else { !verdicts.contains_key("caught") };
        println!("{} {test:<64} {verdicts:?}", if is_right { ' ' } else { '!' });
    }
}
