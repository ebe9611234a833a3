//! Races and guards in less usual words, and what only looks like a race.

use cotenant_tests::bank::SCHEMA;
use cotenant_tests::{Cotenant, Database, Finished, is_flawed, suite};

/// A test that has "unsuspected" in its name needs no rival.
fn check(schema: &str, directory: &str, command: &[&str], tests: usize) -> Finished {
    let cotenant = Cotenant::on(&Database::new(schema)).within(suite(directory));
    let check = cotenant.run("check --scenario race,retry", command).exits(1);
    let expected = |test: &str| match test.to_lowercase().contains("unsuspected") {
        true => "not-exercised",
        false if is_flawed(test) => "caught",
        false => "survived",
    };
    let wrong = Vec::from_iter(check.verdicts().into_iter().filter(|(test, verdict)| *verdict != expected(test)));
    assert_eq!((wrong, check.verdicts().len()), (vec![], tests), "{}", check.output);
    check
}

#[test]
fn upserts_bulk_updates_and_versions_elsewhere() {
    check(include_str!("../suites/bank/forms/schema.sql"), "bank/forms", &["pytest"], 15);
}

#[test]
fn a_go_tests_own_look_is_no_check() {
    let check = check(SCHEMA, "go", &["go", "test", "./store"], 2);
    assert_eq!(check.finding("TestFlawedSubscribe")["location"], "store/store.go:18");
}

#[test]
fn two_requests_to_a_node_server_are_two_calls() {
    check(SCHEMA, "node", &["node_modules/.bin/vitest", "run", "teller/"], 2);
}
