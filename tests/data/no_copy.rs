//! Where a copy would not stand in for the real database, the check says why and works in place.

use std::process::Stdio;

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES, pytest_on};
use cotenant_tests::{Cotenant, Database, Keeper, PASSWORD, Postgres, tool, wait_until};

/// Runs `first` ahead of a blanket count, which has to be caught all the same.
#[track_caller]
fn caught_in_place(cotenant: &Cotenant, first: &str, why: &str) {
    let check = cotenant.shell("check --scenario writer", &format!("{first}\n{COUNTS_ALL_NOTES}"));
    let check = check.exits(1).in_place(why).says("For a copy");
    assert_eq!(check.finding("")["kind"], "owns-table", "{}", check.output);
}

/// Each acts on the database `$PGDATABASE` from another.
const BY_NAME: [&str; 4] = [
    r#"psql -Xq postgres -v ON_ERROR_STOP=1 -c "ALTER DATABASE $PGDATABASE SET jit = off""#,
    r#"psql -Xq postgres -v ON_ERROR_STOP=1 -c "REVOKE TEMPORARY ON DATABASE $PGDATABASE FROM PUBLIC""#,
    r#"psql -Xq postgres -v ON_ERROR_STOP=1 -c "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '$PGDATABASE'""#,
    r#"psql -Xq postgres -v ON_ERROR_STOP=1 -c "DO 'BEGIN EXECUTE ''COMMENT ON DATABASE $PGDATABASE IS NULL''; END'""#,
];

#[test]
fn a_suite_that_acts_on_its_database_by_name() {
    for statement in BY_NAME {
        caught_in_place(&Cotenant::on(&Database::new(NOTES)), statement, "by name");
    }
}

#[test]
fn a_statement_that_names_the_real_database_is_refused_on_a_copy() {
    let drops = [
        r#"dropdb --force "$PGDATABASE""#,
        r#"printf 'DROP DATABASE %s /* \351 */;' "$PGDATABASE" | PGCLIENTENCODING=LATIN1 psql -Xq postgres"#,
        r#"python3 -c "import os, psycopg; psycopg.connect(dbname='postgres', autocommit=True).execute('DROP DATABASE ' + os.environ['PGDATABASE'], binary=True)""#,
        r#"psql -Xq "dbname=postgres replication=database" -c "DROP DATABASE $PGDATABASE""#,
    ];
    let server = Postgres::start();
    for statement in drops.iter().chain(&BY_NAME) {
        let database = server.database(&format!("{NOTES}; INSERT INTO notes (author_id) VALUES ('precious')"));
        let attributes = "SELECT oid, xmin FROM pg_database WHERE datname = current_database()";
        let before = (database.sql(attributes), database.dump());
        let script =
            format!(r#"sql "UPDATE notes SET body = NULL"; [ ! -e rehearsed ] || {statement} || :; touch rehearsed"#);
        Cotenant::on(&database).shell("run", &script).exits(0).on_copies().says("use --in-place");
        assert_eq!((database.sql(attributes), database.dump()), before, "{statement}");
    }
}

#[test]
fn a_suite_that_cannot_do_without_the_refused_statement_is_blocked_and_not_accused() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let script = r#"sql "TABLE notes"; [ ! -e rehearsed ] || dropdb "$PGDATABASE"; touch rehearsed"#;
    let check = Cotenant::on(&database).shell("check", script).exits(3).says("acts on the real database");
    assert_eq!((check.list("findings").len(), database.sql("TABLE notes"), database.copies()), (0, "".into(), vec![]));
}

#[test]
fn a_teardown_that_drops_the_database_after_a_failure_does_not_hide_the_failure() {
    let tests = "@pytest.fixture\ndef tidy():\n    yield\n    if count(): os.system('dropdb --force $PGDATABASE')\n\
        def test_flawed(tidy): assert count() == 0\ndef test_sound(): assert count() >= 0\n";
    let server = Postgres::start();
    let database = server.database(NOTES);
    pytest_on(&database, tests).run("check", &["pytest"]).judges_rightly("owns-table", 1, 1).says("was refused");
    assert_eq!(database.sql("TABLE notes"), "");
}

/// It answers each line of its input on one connection.
pub fn service(url: &str, first: &str) -> Keeper {
    Keeper::start(r#"{ echo "$2; SELECT 'ready';"; cat; } | psql -XAtq "$1""#, &[url.into(), first.into()]).0
}

#[test]
fn a_standing_service_is_never_disconnected_or_blocked() {
    let server = Postgres::tuned("-c log_statement=ddl");
    let database = server.database(NOTES);
    let _service = service(&format!("{}?application_name=billing", database.url()), "SELECT");
    let session = "SELECT pid FROM pg_stat_activity WHERE application_name = 'billing'";
    let (pid, cotenant) = (database.sql(session), Cotenant::on(&database));
    cotenant.run("doctor", &[]).exits(0).says("in place: the database").says("billing");
    caught_in_place(&cotenant, "", &format!("in use by process {pid} (billing"));
    assert_eq!(database.sql(session), pid);
    let log = std::fs::read_to_string(format!("{}/log", server.socket_directory)).unwrap();
    assert!(!log.contains("TEMPLATE"), "no copy was so much as tried");
}

/// While this is held, CREATE DATABASE stops just after it has shut others out of its source.
pub fn stall_copies(server: &Postgres) -> Keeper {
    service(&Database { server, name: "postgres".into() }.url(), "BEGIN; LOCK pg_database IN SHARE MODE")
}

pub fn is_copying(server: &Postgres) -> bool {
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'CREATE DATABASE%' AND wait_event_type = 'Lock'";
    Database { server, name: "postgres".into() }.sql(waiting) == "1"
}

#[test]
fn a_copy_gives_way_to_a_service_that_connects_meanwhile() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let (cotenant, _stall) = (Cotenant::on(&database), stall_copies(&server));
    let running = cotenant.start_shell("check", COUNTS_ALL_NOTES);
    wait_until("the copy has begun", || is_copying(&server));
    let _service = service(&database.url(), "SELECT");
    running.finish().exits(1).in_place("in use by process");
}

#[test]
fn a_prepared_transaction() {
    let server = Postgres::tuned("-c max_prepared_transactions=2");
    let database = server.database(NOTES);
    database.sql("BEGIN; PREPARE TRANSACTION 'theirs'");
    caught_in_place(&Cotenant::on(&database), "", "the prepared transaction 'theirs'");
    assert_eq!(database.sql("SELECT gid FROM pg_prepared_xacts"), "theirs");
}

fn as_owner(database: &Database<'_>, attributes: &str) -> Cotenant {
    let (name, port) = (&database.name, database.server.port);
    database.sql(&format!(
        "CREATE ROLE {name}_app LOGIN {attributes} PASSWORD 'app-pw'; ALTER DATABASE {name} OWNER TO {name}_app;
        ALTER TABLE notes OWNER TO {name}_app"
    ));
    Cotenant::default().env("DATABASE_URL", &format!("postgres://{name}_app:app-pw@localhost:{port}/{name}"))
}

#[test]
fn an_owner_needs_createdb_and_the_right_to_repeat_the_settings() {
    let cotenant = as_owner(&Database::new(NOTES), "");
    cotenant.run("doctor", &[]).exits(0).says("in place: user");
    caught_in_place(&cotenant, "", "may not copy the database");

    let database = Database::new(NOTES);
    let cotenant = as_owner(&database, "CREATEDB");
    cotenant.run("doctor", &[]).exits(0).says("on a copy of");
    cotenant.shell("check", COUNTS_ALL_NOTES).exits(1).on_copies();
    database.sql(&format!("ALTER DATABASE {} SET log_statement = none", database.name));
    caught_in_place(&cotenant, "", "settings cannot be repeated");
    assert_eq!(database.copies(), [""; 0]);
}

#[test]
fn a_suite_that_notices_the_copy_is_not_accused_of_it() {
    for guard in [
        "SELECT 1 / (current_database() = 'NAME')::int",
        "SELECT 1 / count(*) FROM information_schema.tables WHERE table_catalog = 'NAME'",
        "SELECT FROM NAME.public.notes WHERE id = 0",
        "SELECT is_home()",
    ] {
        let database = Database::new(NOTES);
        let guard = guard.replace("NAME", &database.name);
        if guard.contains("is_home") {
            let body = format!("SELECT 1 / (current_database() = '{}')::int", database.name);
            database.sql(&format!("CREATE FUNCTION is_home() RETURNS int LANGUAGE sql AS $$ {body} $$"));
        }
        let tests = format!("def test_flawed(): assert count() == 0\ndef test_sound(): sql(\"{guard}\"); count()\n");
        let check = pytest_on(&database, &tests).run("check --scenario writer", &["pytest"]);
        check.judges_rightly("owns-table", 1, 1).in_place("test_sound fails on a copy");
        assert_eq!(database.copies(), [""; 0]);
    }
}

#[test]
fn a_client_or_dblink_that_goes_past_the_proxy() {
    for first in [r#"psql -Xq "$(cat url)" -c "SELECT""#, r#"sql "SELECT dblink_exec('$(cat url)', 'SET jit = off')""#]
    {
        let database = Database::new(&format!("{NOTES}; CREATE EXTENSION dblink"));
        caught_in_place(&Cotenant::on(&database).file("url", &database.url()), first, "past the proxy");
    }
}

#[test]
fn a_client_that_goes_past_the_proxy_only_after_the_rehearsal() {
    let database = Database::new(NOTES);
    let script = r#"key=$$; sql "INSERT INTO notes (author_id) VALUES ('$key')"
        [ ! -e rehearsed ] || DATABASE_URL=$(cat url); touch rehearsed
        [ "$(sql "DELETE FROM notes WHERE author_id = '$key' RETURNING 1")" = 1 ]"#;
    Cotenant::on(&database).file("url", &database.url()).shell("check", script).exits(0).in_place("fails on a copy");
}

#[test]
fn a_reset_that_reaches_the_real_database_or_makes_it_anew() {
    let database = Database::new(NOTES);
    let direct = format!("reset = 'psql {} -qc SELECT'", database.url().replace("localhost", "127.0.0.1"));
    caught_in_place(&Cotenant::on(&database).file("cotenant.toml", &direct), "", "past the proxy");
    let anew = format!(r#"reset = 'dropdb $PGDATABASE && createdb && psql -qc "{NOTES}"'"#);
    caught_in_place(&Cotenant::on(&database).file("cotenant.toml", &anew), "", "by name");
}

#[test]
fn a_suite_that_drops_roles() {
    let first = r#"sql "CREATE ROLE ${PGDATABASE}_r" "DROP ROLE ${PGDATABASE}_r""#;
    caught_in_place(&Cotenant::on(&Database::new(NOTES)), first, "drops roles");
}

#[test]
fn pg_hba_that_knows_only_the_real_name() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let rules = format!("host postgres,{} all all scram-sha-256\n", database.name);
    std::fs::write(format!("{}/data/pg_hba.conf", server.socket_directory), rules).unwrap();
    database.sql("SELECT pg_reload_conf()");
    let other = Database { server: &server, name: "template1".into() }.url();
    let is_let_in = || tool("psql").args([&other, "-c", ""]).stderr(Stdio::null()).status().unwrap().success();
    wait_until("the rules are in force", || !is_let_in());
    caught_in_place(&Cotenant::on(&database), "", "pg_hba.conf");
    assert_eq!(database.copies(), [""; 0]);
}

#[test]
fn pgbouncer_whether_or_not_it_leads_every_name_to_one_database() {
    for (is_pinned, why) in [(true, "as through a pooler"), (false, "a pooler too")] {
        let database = Database::new(NOTES);
        let pinned = if is_pinned { format!("dbname={}", database.name) } else { String::new() };
        let (_pooler, url) = database.behind_pooler_with(4, &pinned);
        let cotenant = Cotenant::default().env("DATABASE_URL", &url).env("PGPASSWORD", PASSWORD);
        cotenant.run("doctor", &[]).exits(0).says(why);
        caught_in_place(&cotenant, "", why);
        assert_eq!((database.dump(), database.copies()), (vec![], vec![]));
    }
}

/// A limit on the size of files fails the server's writes as a full disk does, and needs no mount.
#[test]
fn a_server_that_has_no_room_for_a_copy() {
    let server = Postgres::start();
    let ballast = "CREATE TABLE ballast AS SELECT repeat('x', 1900) FROM generate_series(1, 36000)";
    let database = server.database(&format!("{NOTES}; {ballast}"));
    // Nothing is left to write to the large file itself.
    database.sql("VACUUM FREEZE");
    database.sql("CHECKPOINT");
    let pid = std::fs::read_to_string(format!("{}/data/postmaster.pid", server.socket_directory)).unwrap();
    // The server's own user may lower its limits.
    database.sql(&format!(
        "COPY (SELECT WHERE false) TO PROGRAM 'prlimit --fsize=30000000 --pid {}'",
        pid.lines().next().unwrap()
    ));
    caught_in_place(&Cotenant::on(&database), "", "MB of disk");
    assert_eq!((database.sql("SELECT count(*) FROM ballast"), database.copies()), ("36000".into(), vec![]));
}

#[test]
fn a_reset_that_fails_on_a_copy() {
    let reset = r#"reset = 'psql -Xq -c "TRUNCATE $PGDATABASE.public.notes"'"#;
    caught_in_place(&Cotenant::on(&Database::new(NOTES)).file("cotenant.toml", reset), "", "--reset command fails");
}
