//! `lag`: what a broker does after it has acknowledged.

use cotenant_tests::fixtures::python_on_kafka;

#[test]
fn a_new_topic_a_deleted_one_and_a_commit_are_each_not_yet_seen() {
    let cotenant = python_on_kafka();
    let check = cotenant.run("check --scenario lag", &["pytest", "test_lag.py"]).judges_rightly("sleep", 4, 11);
    assert_eq!(
        ["flawed_created", "flawed_deleted", "flawed_committed", "flawed_offsets"]
            .map(|it| &check.finding(it)["pattern"]),
        ["lag"; 4]
    );
    assert_eq!(check.finding("test_sound_but_brief")["kind"], "tight-timeout");
    cotenant.run(&format!("replay {}", check.finding("flawed_deleted")["id"].as_str().unwrap()), &[]).exits(1);
}
