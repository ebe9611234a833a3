//! A suite with two servers: what `doctor` and the summary say, and the ids that pass from one to the other.

use std::collections::BTreeSet;

use cotenant_tests::fixtures::{NOTES, audit, pytest_on, records};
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
    check.says(&format!("no test reached kafka at {brokers}")).says("nothing for siblings, flood");
}

#[test]
fn the_next_plain_run_draws_no_id_that_a_run_on_a_copy_has_published() {
    let tests = r#"
import confluent_kafka
def test_publish():
    [id] = sql("INSERT INTO notes (author_id) VALUES ('me') RETURNING id").fetchone()
    producer = confluent_kafka.Producer({"bootstrap.servers": os.environ["KAFKA_BROKERS"]})
    producer.produce(os.environ["PREFIX"] + ".notes", key=str(id), value=str(id))
    assert producer.flush(60) == 0
    sql("DELETE FROM notes WHERE id = %s", [id])
"#;
    let database = Database::new(&format!("{NOTES}; CREATE SEQUENCE unused"));
    let cotenant = pytest_on(&database, tests).env("KAFKA_BROKERS", &Kafka::shared().brokers);
    let prefix = cotenant.prefix();
    let cotenant = cotenant.env("PREFIX", &prefix);
    let check = cotenant.run("check --scenario writer", &["pytest"]).exits(0).on_copies();
    check.says("were advanced: public.notes_id_seq.");
    cotenant.directly(&["pytest"]);
    let audit = audit(&cotenant, "notes");
    let keys: BTreeSet<_> = records(&audit).iter().map(|record| record["value"].to_string()).collect();
    assert_eq!((records(&audit).len(), keys.len()), (3, 3), "{audit}");
}
