//! After a check, a broker is as near as it can be to what one plain run leaves.

use cotenant_tests::fixtures::{audit, python_on_kafka};
use cotenant_tests::{Cotenant, Finished, Kafka, certificate, suite, wait_until};

use crate::{old_broker, tls};

const AFTER_ONE_RUN: &str = "automatic1 created1 shared;assigned1 killed1;";

fn counting_runs(cotenant: Cotenant) -> Cotenant {
    let runs = cotenant.path("runs");
    cotenant.env("RUNS", runs.to_str().unwrap())
}

fn on(kafka: &Kafka) -> Cotenant {
    let outside: String = kafka.brokers.chars().rev().collect();
    counting_runs(Cotenant::on_kafka(kafka).within(suite("python")).env("OUTSIDE", &outside))
}

fn command(name: &str) -> [&str; 3] {
    ["python3", "leftovers.py", name]
}

fn check(cotenant: &Cotenant, name: &str) -> Finished {
    cotenant.run("check --scenario flood", &command(name))
}

/// `expected` is the suite's topics and then its groups. Brokers learn of a deletion one by one.
#[track_caller]
fn leaves(cotenant: &Cotenant, expected: &str) {
    wait_until(&format!("the broker has {expected}"), || cotenant.directly(&command("show")) == expected);
}

#[track_caller]
fn ends_as_after_one_run(cotenant: &Cotenant, check: Finished, expected: &str) {
    let check = check.exits(0).says("that only later runs had created");
    assert!(!check.output.contains("still on Kafka"), "{}", check.output);
    leaves(cotenant, expected);
}

#[test]
fn the_topics_and_groups_of_later_runs_are_deleted_on_every_broker() {
    let cluster = Kafka::start(2);
    let cotenant = on(&cluster);
    ends_as_after_one_run(&cotenant, check(&cotenant, "new_names"), AFTER_ONE_RUN);
}

#[test]
fn they_are_deleted_on_an_old_broker() {
    let cotenant = on(&old_broker::OLD);
    ends_as_after_one_run(&cotenant, check(&cotenant, "new_names"), AFTER_ONE_RUN);
}

#[test]
fn they_are_deleted_over_sasl_ssl() {
    let cotenant = counting_runs(tls::sasl_ssl("ca.pem", "sesame").env("CA_FILE", &certificate("ca.pem")));
    let check = cotenant.run(&tls::configured(&cotenant, "check --scenario flood"), &command("new_names"));
    ends_as_after_one_run(&cotenant, check, AFTER_ONE_RUN);
}

#[test]
fn transactions_and_lingering_members_of_either_protocol_are_no_obstacle() {
    let cotenant = on(Kafka::shared());
    let check = check(&cotenant, "newer_protocols");
    ends_as_after_one_run(&cotenant, check, "shared transactional1;classic1 killed1 static1;");
}

#[test]
fn an_interrupted_check_deletes_them_too() {
    let cotenant = on(Kafka::shared());
    let script = r#"python3 leftovers.py new_names; [ "$(cat "$RUNS")" = . ] || { touch "$RUNS.done"; sleep 600; }"#;
    let running = cotenant.start_shell("check --scenario flood", script);
    wait_until("a later run has made its own", || cotenant.path("runs.done").exists());
    running.signal("INT");
    running.finish().says("2 topics and 2 groups that only later runs had created");
    leaves(&cotenant, AFTER_ONE_RUN);
}

#[test]
fn without_a_login_it_says_what_is_left() {
    let login = r#"{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "tester", "sasl.password": "sesame"}"#;
    let brokers = format!("SASL_PLAINTEXT://{}", Kafka::shared().sasl_brokers);
    let cotenant = counting_runs(python_on_kafka().env("KAFKA_BROKERS", &brokers).env("LOGIN", login));
    check(&cotenant, "new_names").exits(0).says("still on Kafka").says(".automatic2").says("cotenant has no login");
}

#[test]
fn what_was_there_before_and_what_someone_else_made_or_used_stays() {
    let cotenant = on(Kafka::shared());
    cotenant.directly(&command("before"));
    let prefix = cotenant.prefix();
    let check = check(&cotenant, "beside_someone_else").exits(0).says("1 group that only later runs had created");
    let warnings = check.report["warnings"].to_string();
    for (name, what) in [("ours", "record"), ("read", "commit"), ("awaited", "member")] {
        assert!(warnings.contains(&format!("{prefix}.{name}, because a {what} did not")), "{warnings}");
    }
    leaves(&cotenant, "awaited before ours read shared theirs;before committed joined theirs theirs848 waiting;");
}

#[test]
fn plain_runs_pass_after_a_failed_run_left_its_record_unread() {
    let cotenant = on(Kafka::shared());
    let check = check(&cotenant, "constant_group");
    assert!(check.report["warnings"].to_string().contains("they were skipped for: group"), "{}", check.output);
    for _ in 0..2 {
        cotenant.directly(&command("constant_group"));
    }
}

#[test]
fn they_pass_after_a_run_with_no_rehearsal_too() {
    let cotenant = on(Kafka::shared());
    cotenant.directly(&command("constant_group"));
    cotenant.run("run --crowd topic:*.orders", &command("constant_group")).exits(1).says("they were skipped for");
    cotenant.directly(&command("constant_group"));
}

#[test]
fn a_commit_on_a_topic_that_no_run_read_stays() {
    let cotenant = on(Kafka::shared());
    check(&cotenant, "group_of_a_worker").says("they were skipped for");
    let audit = cotenant.directly(&["python3", "audit.py", "jobs", "orders"]);
    assert!(audit.contains(r#""commits": [0]"#), "{audit}");
}

#[test]
fn a_group_that_lagged_before_goes_on_lagging() {
    let cotenant = on(Kafka::shared());
    let check = check(&cotenant, "one_behind").exits(0);
    let audit = audit(&cotenant, "orders");
    assert_eq!(audit["commits"][0].as_i64().unwrap() + 1, audit["ends"][0], "{}", check.output);
}

#[test]
fn someone_elses_record_is_never_skipped() {
    let cotenant = on(Kafka::shared()).env("MEDDLES", "1");
    let run = cotenant.run("run --scenario flood", &command("constant_group"));
    assert!(run.report["warnings"].to_string().contains("someone else's records are unread"), "{}", run.output);
    // The third record is theirs.
    assert!(audit(&cotenant, "orders")["commits"][0].as_i64().unwrap() <= 2);
}
