//! `run --slow` and `run --crowd` on topics.

use cotenant_tests::fixtures::{audit, python_on_kafka, records};

#[test]
fn a_crowded_topic_fails_the_tests_that_own_it_with_no_rehearsal() {
    let cotenant = python_on_kafka();
    // A topic that only this run created would be deleted.
    cotenant.directly(&["python3", "-c", "from topics import *; create(named('dlq'))"]);
    let run =
        cotenant.run("run --crowd topic:*.dlq", &["pytest", "test_topics.py", "-k", "first or my_key or created"]);
    let run = run.exits(1);
    assert_eq!((run.failed(), run.list("runs").len()), (vec!["test_topics.py::test_flawed_first_record_is_mine"], 1));
    assert_eq!(run.test("filter_on_my_key")["verdict"], "survived");
    assert_eq!(run.test("sound_created_topic_of_my_own")["verdict"], "not-exercised");
    assert_eq!(records(&audit(&cotenant, "dlq")).len(), 4);
}

#[test]
fn a_rate_fills_a_topic_faster_than_flood_would() {
    let script = "from topics import *\nreader = Reader(create(named('ticks')))\nproduce(reader.topic, new_key())\n\
        for _ in range(1000): reader.next()";
    // `flood` by itself adds ten records in a second.
    python_on_kafka().run("run --crowd topic:*.ticks=1000/s --timeout 1m", &["python3", "-c", script]).exits(0);
}

#[test]
fn a_slow_topic_shows_its_records_late() {
    let script = "from topics import *\nreader, key = Reader(create(named('late'))), new_key()\n\
        began = time.monotonic()\nproduce(reader.topic, key)\n\
        assert reader.next().key() == key and time.monotonic() - began >= 2";
    python_on_kafka().run("run --slow topic:*.late=2s", &["python3", "-c", script]).exits(0);
}
