//! Generated sound suites under the default scenarios, on an idle machine and on a busy one. None may be accused.
//!
//! `cargo bench --bench false_alarms [-- TESTS] [grouped|lone|waiting] [idle|busy]`

use std::collections::BTreeMap;

use cotenant_tests::fixtures::{GROUPED_TESTS, LONE_TESTS, WAITING_TESTS, check_sound_suite};
use cotenant_tests::with_every_core_busy;

const TESTS_PER_SUITE: usize = 100;

fn main() {
    let tests: usize = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(2000);
    let suites = tests.div_ceil(TESTS_PER_SUITE) as u64;
    let is_given = |word: &str| std::env::args().any(|argument| argument == word);
    let mut accused = 0;
    let generators = [(GROUPED_TESTS, "grouped"), (LONE_TESTS, "lone"), (WAITING_TESTS, "waiting")];
    let wants_all = !generators.iter().any(|(_, word)| is_given(word));
    for (generator, _) in generators.into_iter().filter(|(_, word)| wants_all || is_given(word)) {
        if !is_given("busy") {
            accused += count(generator, "idle", 0..suites);
        }
        if !is_given("idle") {
            accused += with_every_core_busy(|| count(generator, "busy", suites..2 * suites));
        }
    }
    assert_eq!(accused, 0);
}

/// Prints a row of verdicts, and returns how many tests were accused.
fn count(generator: &str, machine: &str, seeds: std::ops::Range<u64>) -> usize {
    let mut verdicts: BTreeMap<String, usize> = BTreeMap::new();
    // Tests that wait leave the processor free.
    let at_once = if generator == WAITING_TESTS { 10 } else { 1 };
    let check_all = |seeds: &[u64]| {
        std::thread::scope(|scope| {
            let threads =
                seeds.iter().map(|&seed| scope.spawn(move || check_sound_suite(generator, seed, TESTS_PER_SUITE)));
            Vec::from_iter(Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()))
        })
    };
    for check in Vec::from_iter(seeds).chunks(at_once).flat_map(check_all) {
        if check.code != Some(0) {
            eprintln!("{}", check.output);
        }
        check.verdicts().into_values().for_each(|verdict| *verdicts.entry(verdict.into()).or_default() += 1);
    }
    println!("| {generator} | {machine} | {verdicts:?} |");
    verdicts.get("caught").copied().unwrap_or(0)
}
