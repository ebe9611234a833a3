use std::time::{Duration, Instant};

use super::stalled::Stalled;
use super::step::{Kind, Step};
use super::*;
use crate::run::{Held, Resource};

const TEST: u64 = 1;
const WORKER: u64 = 2;

/// One test's steps, each as milliseconds, a connection and a word. A digit after a word is its key.
fn timeline(start: Instant, script: &[(u64, u64, &str)], ends: u64) -> Timeline {
    let mut timeline = Timeline::default();
    for (ms, connection, word) in script {
        let (verb, values) = (
            word.trim_end_matches(char::is_numeric),
            word.chars().filter_map(|c| c.to_digit(10)).map(u64::from).collect(),
        );
        let mut gate = |kind| timeline.gate("t", true, kind);
        let step = match verb {
            "write" => Step::Passed { gate: gate(Kind::Commit(vec!["orders".into()])), values },
            "look" => Step::Look { shape: 7, tables: ["orders".into()].into(), values },
            "produce" => Step::Produced { gate: gate(Kind::Produce), topic: "x".into() },
            "deliver" => Step::Delivered { topic: "x".into() },
            "join" => Step::Passed { gate: gate(Kind::GroupJoin), values },
            _ => Step::Acknowledged,
        };
        timeline.add("t", *connection, step, start + Duration::from_millis(*ms));
    }
    timeline.close(|_| start + Duration::from_millis(ends));
    timeline
}

fn gate(kind: Kind, ordinal: u32) -> Gate {
    Gate { test: "t".into(), in_body: true, kind, ordinal }
}

fn write(ordinal: u32) -> Gate {
    gate(Kind::Commit(vec!["orders".into()]), ordinal)
}

fn schedule(script: &[(u64, u64, &str)], ends: u64) -> Schedule {
    Schedule::of(&timeline(Instant::now(), script, ends))
}

fn slack(schedule: &Schedule, gate: &Gate) -> Option<u128> {
    schedule.wait_at(gate).map(|wait| wait.slack.as_millis())
}

/// What a test did in a run in which `gate` was held from 10 ms on.
fn behaviour(schedule: &Schedule, gate: &Gate, script: &[(u64, u64, &str)], ends: u64) -> WaitBehaviour {
    let start = Instant::now();
    let mut run = timeline(start, &[&[(0, TEST, "acknowledged")], script].concat(), ends);
    let (wait, since) = (schedule.wait_at(gate).unwrap().clone(), start + Duration::from_millis(10));
    run.tests.get_mut("t").unwrap().stalls.push(Stalled {
        wait,
        resource: Resource::table("orders"),
        connection: WORKER,
        values: [1].into_iter().collect(),
        since,
        until: None,
    });
    run.read("t").unwrap().behaviour
}

#[test]
fn only_the_last_write_before_a_look_is_held() {
    let schedule = schedule(&[(1, WORKER, "write1"), (2, WORKER, "write1"), (200, TEST, "look1")], 200);
    assert_eq!([slack(&schedule, &write(1)), slack(&schedule, &write(2))], [None, Some(198)]);
}

#[test]
fn set_up_that_nothing_waits_behind_is_not_held() {
    let bulk: Vec<_> = (0..100).map(|ms| (ms, WORKER, "write1")).chain([(100, TEST, "look1")]).collect();
    assert!(!schedule(&bulk, 101).has_waits_for(Held::Deliveries));
    assert!(!schedule(&[(1, TEST, "write1"), (200, TEST, "look1")], 200).has_waits_for(Held::Deliveries));
}

#[test]
fn a_poller_with_another_key_neither_sets_the_slack_nor_counts_as_a_look() {
    let schedule = schedule(&[(10, WORKER, "write1"), (20, 3, "look2"), (200, TEST, "look1")], 200);
    assert_eq!(slack(&schedule, &write(1)), Some(190));
    assert_eq!(
        behaviour(&schedule, &write(1), &[(20, 3, "look2"), (200, TEST, "look1"), (210, 3, "look2")], 220),
        WaitBehaviour::LookedOnce
    );
}

#[test]
fn a_wait_that_runs_out_is_no_sleep() {
    let schedule = schedule(&[(10, WORKER, "write1"), (11, TEST, "look1")], 12);
    assert_eq!(behaviour(&schedule, &write(1), &[], 210), WaitBehaviour::HeldOn);
    assert_eq!(behaviour(&schedule, &write(1), &[(210, TEST, "look1")], 211), WaitBehaviour::HeldOn);
    assert_eq!(
        behaviour(&schedule, &write(1), &[(20, TEST, "look1"), (40, TEST, "look1")], 50),
        WaitBehaviour::KeptLooking
    );
}

#[test]
fn in_memory_a_sleeper_fails_when_it_would_have_passed() {
    let produce = gate(Kind::Produce, 1);
    let rehearsed = |ends| schedule(&[(1, TEST, "produce"), (2, TEST, "produce"), (10, WORKER, "deliver")], ends);
    assert_eq!(behaviour(&rehearsed(200), &produce, &[], 210), WaitBehaviour::KeptItsSchedule);
    assert_eq!(behaviour(&rehearsed(30), &produce, &[], 400), WaitBehaviour::HeldOn);
    assert_eq!(behaviour(&rehearsed(2000), &produce, &[], 400), WaitBehaviour::HeldOn);
}

#[test]
fn a_join_is_held_only_if_something_is_published_after_it() {
    let join = gate(Kind::GroupJoin, 1);
    assert!(!schedule(&[(1, TEST, "acknowledged"), (10, WORKER, "join")], 500).has_waits_for(Held::Joins));
    let schedule = schedule(&[(10, WORKER, "join"), (500, TEST, "acknowledged")], 600);
    assert_eq!(behaviour(&schedule, &join, &[(500, TEST, "acknowledged")], 2500), WaitBehaviour::WentAhead);
    assert_eq!(
        behaviour(&schedule, &join, &[(500, TEST, "acknowledged"), (600, WORKER, "deliver")], 2500),
        WaitBehaviour::HeldOn
    );
    assert_eq!(behaviour(&schedule, &join, &[], 500), WaitBehaviour::HeldOn);
}
