//! What `doctor` and the summary say when there are two servers.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database, Kafka};

#[test]
fn a_healthy_set_up_is_described() {
    let cotenant = Cotenant::on(&Database::new(NOTES)).env("KAFKA_BROKERS", &Kafka::shared().brokers);
    let run = cotenant.run("doctor", &["pytest"]).exits(0).says("may write all 1 tables").says("ok     kafka");
    run.says("pytest, with a verdict for each test");
    assert!(!cotenant.path("cotenant.out").exists());
}

#[test]
fn a_server_that_no_test_reached_is_named() {
    let brokers = &Kafka::shared().brokers;
    let cotenant = Cotenant::on(&Database::new(NOTES)).env("KAFKA_BROKERS", brokers);
    let check = cotenant.shell("check", r#"sql "SELECT FROM notes""#).exits(0);
    check.says(&format!("no test reached kafka at {brokers}")).says("Not run  flood:");
}
