//! Copies are dropped however cotenant ends, and no other database is.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES};
use cotenant_tests::{Cotenant, Database, Postgres, Running, wait_until};

use crate::no_copy::{is_copying, stall_copies};

fn in_a_pass(cotenant: &Cotenant) -> Running<'_> {
    let script = r#"[ "$(sql "SELECT count(*) FROM notes")" = 0 ] || { touch crowded; sql "SELECT pg_sleep(600)"; }"#;
    let running = cotenant.start_shell("check", script);
    wait_until("the pass is under way", || cotenant.path("crowded").exists());
    running
}

fn killed_in_a_pass(database: &Database<'_>) -> Cotenant {
    let cotenant = Cotenant::on(database);
    let running = in_a_pass(&cotenant);
    running.signal("KILL");
    running.finish();
    // What the rehearsal found, what it left, and the run's own.
    assert_eq!((database.copies().len(), database.dump().len()), (3, 0));
    cotenant
}

#[test]
fn on_a_signal() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::on(&database);
    let running = in_a_pass(&cotenant);
    running.signal("TERM");
    running.finish().exits(143);
    assert_eq!(database.copies(), [""; 0]);
}

#[test]
fn after_kill_9_by_clean_or_the_next_check() {
    // `clean` drops whatever is abandoned on its server.
    let server = Postgres::start();
    let database = server.database(NOTES);
    let cotenant = killed_in_a_pass(&database);
    cotenant.run("doctor", &[]).exits(3).says("may have left 3 databases");
    cotenant.run("clean", &[]).exits(0).says("dropped 3 databases");
    assert_eq!(database.copies(), [""; 0]);
    killed_in_a_pass(&database).shell("check", COUNTS_ALL_NOTES).exits(1).says("dropped 3 databases").on_copies();
    assert_eq!(database.copies(), [""; 0]);
}

#[test]
fn by_the_servers_own_records_when_the_workspace_is_gone_but_never_those_of_a_running_check() {
    let server = Postgres::start();
    let (database, busy) = (server.database(NOTES), server.database(NOTES));
    let working = Cotenant::on(&busy);
    let running = in_a_pass(&working);
    drop(killed_in_a_pass(&database));
    let cotenant = Cotenant::on(&database);
    cotenant.run("doctor", &[]).exits(3).says("may have left 3 databases");
    cotenant.run("clean", &[]).exits(0).says("dropped 3 databases");
    drop(killed_in_a_pass(&database));
    cotenant.shell("check", COUNTS_ALL_NOTES).exits(1).says("dropped 3 databases");
    assert_eq!((database.copies().len(), busy.copies().len()), (0, 3));
    running.signal("TERM");
    running.finish().exits(143);
}

#[test]
fn after_kill_9_while_the_server_is_still_copying() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let (cotenant, stall) = (Cotenant::on(&database), stall_copies(&server));
    let running = cotenant.start_shell("check", COUNTS_ALL_NOTES);
    wait_until("the copy has begun", || is_copying(&server));
    running.signal("KILL");
    running.finish();
    // The copy that is under way keeps everyone out of its source.
    let elsewhere = Database { server: &server, name: "postgres".into() }.url();
    cotenant.run(&format!("clean --postgres {elsewhere}"), &[]).exits(0);
    assert!(!is_copying(&server));
    drop(stall);
    assert_eq!(database.copies(), [""; 0]);
}

#[test]
fn never_a_database_that_only_has_a_copys_name() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let cotenant = killed_in_a_pass(&database);
    let (taken, alike) = (database.copies().remove(0), format!("{0}_cotenant_0123456789_{0}", database.name));
    for statement in [format!("DROP DATABASE {taken} WITH (FORCE)"), format!("CREATE DATABASE {taken}")] {
        database.sql(&statement);
    }
    database.sql(&format!("CREATE DATABASE {alike}"));
    cotenant.run("clean", &[]).exits(0).says("dropped 2 databases");
    let mut kept = [taken, alike];
    kept.sort();
    assert_eq!(database.copies(), kept);
}

#[test]
fn with_a_prepared_transaction_or_a_subscription_in_it() {
    let server = Postgres::tuned("-c max_prepared_transactions=2");
    let database = server.database(NOTES);
    let script = r#"[ "$(sql "SELECT count(*) FROM notes")" = 0 ] || {
        sql "CREATE SUBSCRIPTION feed CONNECTION 'dbname=none' PUBLICATION p WITH (connect = false)"
        sql BEGIN "PREPARE TRANSACTION 'half done'"; false; }"#;
    Cotenant::on(&database).shell("check", script).exits(1).on_copies().says("none left");
    assert_eq!((database.copies(), database.sql("SELECT count(*) FROM pg_prepared_xacts")), (vec![], "0".into()));
}
