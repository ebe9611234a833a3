//! The preflight, with both servers.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database, Kafka};

#[test]
fn a_healthy_set_up_is_described() {
    let cotenant = Cotenant::on(&Database::new(NOTES)).env("KAFKA_BROKERS", &Kafka::shared().brokers);
    let run = cotenant.run("doctor", &["pytest"]).exits(0).says("may write all 1 tables").says("ok     kafka");
    run.says("pytest, with a verdict for each test");
    assert!(!cotenant.path("cotenant.out").exists());
}
