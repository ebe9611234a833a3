use std::time::{Duration, Instant};

use super::event::{Event, Kind, NOTIFY, RECORDS, Values};
use super::*;
use crate::postgres::Model;
use crate::run::Held;

/// Each step is `MS:CONNECTION:WHAT`, and takes a millisecond. Whatever follows a `=` is its value.
fn timeline(scripts: &[(&str, &str)], ends: u64) -> Timeline {
    let (mut timeline, start) = (Timeline::default(), Instant::now());
    for (test, step) in scripts.iter().flat_map(|(test, script)| script.split(' ').map(move |step| (test, step))) {
        let [ms, connection, what] = step.split(':').collect::<Vec<_>>()[..] else { panic!("{step}") };
        let (verb, value) = what.split_once('=').unwrap_or((what, ""));
        let (kind, names): (_, &[&str]) = match verb {
            "read" => (Kind::Read, &["orders"]),
            "write" | "delete" | "idle" => (Kind::Write, &["orders"]),
            "call" => (Kind::Write, &["place()"]),
            "listen" => (Kind::Join, &[NOTIFY]),
            "notify" => (Kind::Write, &[NOTIFY]),
            "join" => (Kind::Join, &[RECORDS]),
            "produce" => (Kind::Write, &["bells", RECORDS]),
            "deliver" => (Kind::Delivery, &[RECORDS]),
            _ => (Kind::Connect, &[]),
        };
        let values = Values::of([value.as_bytes()].into_iter().filter(|it| !it.is_empty()));
        let event = Event { values, ..Event::new(kind, names.iter().map(|it| it.to_string()).collect(), verb) };
        let at = start + Duration::from_millis(ms.parse().unwrap());
        let index = timeline.add((test, true), connection.parse().unwrap(), event, None, at).unwrap();
        let moment = &mut timeline.track(test).moments[index];
        (moment.answered, moment.changed_nothing) = (Some(at + Duration::from_millis(1)), verb == "idle");
    }
    timeline.close(|_| start + Duration::from_millis(ends));
    timeline
}

/// The kind, ordinal and slack of each candidate of the test `t`, in the order of their turns.
fn told(schedule: &Schedule) -> String {
    let told = schedule
        .candidates_of("t")
        .iter()
        .map(|it| format!("{:?}{} {}", it.position.kind, it.position.ordinal, it.slack.as_millis()));
    Vec::from_iter(told).join(", ")
}

fn candidates(script: &str, ends: u64) -> String {
    told(&Schedule::of(&timeline(&[("t", script)], ends), [].into_iter()))
}

#[test]
fn a_test_that_does_one_thing_at_a_time_has_none() {
    assert_eq!(candidates("0:1:write 50:1:read 100:1:delete", 102), "");
    assert_eq!(candidates("0:1:read 2:1:write 4:2:read 6:2:delete 8:1:read", 10), "");
}

#[test]
fn a_pool_may_lend_the_workers_connection_to_the_test() {
    assert_eq!(candidates("0:1:write 200:1:read", 201), "Write1 200");
}

#[test]
fn the_first_and_last_write_before_a_look_are_tried_the_last_first() {
    assert_eq!(candidates("0:2:write 2:2:write 4:2:write 200:1:read", 201), "Write3 196, Write1 200");
}

#[test]
fn a_write_that_met_no_row_is_tried_after_one_that_did() {
    assert_eq!(candidates("0:2:write=a 10:3:delete 200:1:read=a", 201), "Write1 190, Write1 200");
    assert_eq!(candidates("0:2:write=a 10:3:idle 200:1:read=a", 201), "Write1 200, Write1 190");
}

#[test]
fn a_poller_with_another_key_is_not_the_overtaker() {
    assert_eq!(candidates("10:2:write=a 20:3:read=b 200:1:read=a", 201), "Write1 190, Read1 180");
}

#[test]
fn a_heartbeat_is_none_unless_it_has_stopped() {
    assert_eq!(candidates("0:2:write 50:2:write 100:2:write 130:1:read", 131), "");
    let fast = Vec::from_iter((0..100).map(|beat| format!("{}:2:write", beat * 10))).join(" ");
    assert_eq!(candidates(&format!("{fast} 1000:1:read"), 1001), "");
    assert_eq!(candidates("0:2:write=a 1200:1:read=a 2000:2:write=a 3200:1:read=a", 3201), "");
    assert_eq!(candidates("0:2:write 50:2:write 100:2:write 400:1:read", 401), "Write3 300");
}

#[test]
fn a_worker_is_made_to_win_only_if_it_is_due_soon() {
    assert_eq!(candidates("0:1:read 200:2:write", 201), "Read1 200");
    assert_eq!(candidates("0:1:read 1000:2:write", 1001), "");
}

#[test]
fn a_write_that_a_poll_waits_for_has_its_reply_tried_too() {
    assert_eq!(candidates("0:1:read 20:1:read 40:1:read 50:2:write 80:1:read", 81), "Write1 30, Reply1 30");
}

#[test]
fn with_no_pause_it_takes_an_overlap_or_a_connection_that_only_writes() {
    assert_eq!(candidates("0:1:read 2:1:delete 2:2:connect 4:1:write", 6), "Write1 2");
    assert_eq!(candidates("0:2:write 2:1:read", 4), "Write1 2");
}

#[test]
fn a_silence_after_a_delivery_or_a_connection_may_be_a_look_in_memory() {
    assert_eq!(candidates("0:1:produce 2:2:deliver", 200), "Delivery1 198");
    assert_eq!(candidates("0:1:connect 2:2:connect", 600), "Connect2 598");
}

#[test]
fn a_join_is_tried_only_if_something_is_published_after_it() {
    assert_eq!(candidates("0:1:produce 10:2:join", 12), "");
    assert_eq!(candidates("0:2:join 0:3:join 500:1:produce", 502), "Join2 500, Join1 500");
    assert_eq!(candidates("0:2:listen 100:1:read 200:1:notify", 202), "Join1 200");
}

#[test]
fn a_write_inside_a_routine_conflicts_with_a_read_of_its_table() {
    let mut model = Model::default();
    model.databases.entry("shop".into()).or_default().reach.insert("place".into(), ["orders".into()].into());
    let schedule = Schedule::of(&timeline(&[("t", "0:2:call 50:1:read")], 52), [&model].into_iter());
    assert_eq!(told(&schedule), "Write1 50");
}

#[test]
fn work_that_a_test_left_running_can_overtake_its_teardown() {
    let with_later = |read| {
        let scripts = [("t", "0:1:write=an-id-of-its-own-making 2:2:connect 4:1:delete"), ("next", read)];
        told(&Schedule::of(&timeline(&scripts, 3), [].into_iter()))
    };
    assert!(with_later("200:2:read=an-id-of-its-own-making").starts_with("Write1 196"));
    assert_eq!(with_later("200:2:read=an-id-of-the-next-test"), "");
}

#[test]
fn where_tests_are_not_told_apart_one_run_has_all_that_are_apart_in_time() {
    let schedule =
        Schedule::of(&timeline(&[("", "0:2:write=a 200:1:read=a 700:2:write=b 900:1:read=b")], 901), [].into_iter());
    assert_eq!(Vec::from_iter(schedule.candidates_of("").iter().map(|it| it.turn)), [0, 0]);
    assert!(schedule.has_work_for(Held::Deliveries) && !schedule.has_work_for(Held::Joins));
}

#[test]
fn the_time_that_the_tests_take_is_no_silence_of_their_set_up() {
    let schedule = Schedule::of(&timeline(&[("", "0:1:connect 2:2:connect"), ("t", "10:1:read")], 900), [].into_iter());
    assert!(schedule.candidates_of("").is_empty());
}

#[test]
fn a_write_is_found_again_when_the_one_before_it_falls_in_the_set_up() {
    let at = |in_body, ordinal, nth| event::Position { kind: Kind::Write, shape: 1, in_body, ordinal, nth };
    assert_eq!(
        [at(true, 1, 2), at(true, 2, 7), at(true, 1, 1)].map(|it| at(true, 2, 2).matches(&it)),
        [true, true, false]
    );
}

#[test]
fn a_pause_on_one_connection_is_tried_and_shows_no_concurrency() {
    let schedule = |script| Schedule::of(&timeline(&[("t", script)], 201), [].into_iter());
    let [paused, beside] = ["0:1:write 200:1:read", "0:2:write 200:1:read"].map(schedule);
    assert!(paused.has_work_for(Held::Deliveries) && !paused.shows_concurrency() && beside.shows_concurrency());
}
