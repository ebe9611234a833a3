//! `reproduce`.

use cotenant_tests::fixtures::pytest;

const TESTS: &str = r#"
import threading, uuid
def test_two_flaws():
    assert count() == 0
    threading.Thread(target=sql, args=["INSERT INTO notes (author_id) VALUES (%s)", [author := str(uuid.uuid4())]]).start()
    time.sleep(0.5)
    assert sql("DELETE FROM notes WHERE author_id = %s", [author]).rowcount
def test_sound(): assert count() >= 0
"#;

#[test]
fn it_stops_at_the_first_failure_or_at_the_one_in_the_log() {
    let cotenant = pytest(TESTS)
        .file("ci.log", "E   assert 4 == 0\n/ci/test_it.py:9: AssertionError\nFAILED test_it.py::test_two_flaws");
    let first = cotenant.run("reproduce two_flaws", &["pytest"]).exits(1).says("cotenant replay");
    assert_eq!(first.findings(), ["sleep test_it.py::test_two_flaws table:public.notes"]);
    assert!(first.list("runs").len() <= 8, "{}", first.output);
    let told = cotenant.run("reproduce two_flaws --failure ci.log", &["pytest"]).exits(1).says("in another way");
    assert_eq!(told.findings(), ["owns-table test_it.py::test_two_flaws table:public.notes"]);
}

#[test]
fn it_says_what_it_tried_and_refuses_what_it_cannot_find() {
    let cotenant = pytest(TESTS).file("ci.log", "PASSED test_it.py::test_sound");
    let sound = cotenant.run("reproduce test_sound", &["pytest", "-k", "sound"]).exits(0);
    sound.says("Not reproduced. It was tried with `writer` on table:public.notes").says("cannot imitate");
    cotenant.run("reproduce test_sound --failure ci.log", &["pytest"]).exits(2).says("has no failure of `test_sound`");
    cotenant.run("reproduce absent", &["pytest", "-k", "sound"]).exits(2).says("no test with `absent` in its name");
}
