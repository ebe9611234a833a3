//! The preflight on its own.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database};

#[test]
fn every_failure_is_named_in_one_go() {
    let cotenant = Cotenant::default()
        .env("DATABASE_URL", "postgres://u:t0p-secret@127.0.0.1:1/x")
        .env("KAFKA_BROKERS", "127.0.0.1:1");
    let run = cotenant.run("doctor", &["no-such-runner"]).exits(3);
    assert!(!run.output.contains("t0p-secret"));
    run.says("FAILED postgres").says("FAILED kafka").says("FAILED runner").says("ephemeral");
}

#[test]
fn a_user_who_may_not_write_is_told_what_to_grant() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::default();
    let reader = format!("reader_{}", cotenant.prefix().to_lowercase());
    database.sql(&format!("CREATE ROLE {reader} LOGIN PASSWORD 'r3ader-pass'"));
    let url = format!("postgres://{reader}:r3ader-pass@{}", database.url().rsplit_once('@').unwrap().1);
    cotenant.env("DATABASE_URL", &url).run("doctor", &[]).exits(3).says("may not write 1 of 1 tables").says("Grant");
}
