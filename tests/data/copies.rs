//! Runs after the rehearsal get a copy of the database, and the real one stays as the rehearsal left it.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES, pytest_on};
use cotenant_tests::{Cotenant, Database, Finished, Postgres, suite};

/// Appends what the query gives to the file `seen`, in each run.
fn noting(query: &str) -> String {
    format!(r#"sql "{query}" >>seen; {COUNTS_ALL_NOTES}"#)
}

fn distinct_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.dedup();
    lines
}

#[test]
fn the_real_database_ends_as_after_one_plain_run() {
    let script = r#"sql "INSERT INTO notes (author_id) VALUES ('me')"; [ "$(sql "SELECT count(*) FROM notes WHERE author_id <> 'me'")" = 0 ]"#;
    let (plain, checked) = (Database::new(NOTES), Database::new(NOTES));
    Cotenant::on(&plain).shell("run --scenario none", script).exits(0);
    let cotenant = Cotenant::on(&checked);
    let check = cotenant.shell("check", script).exits(1).on_copies().says("none left; ran on copies");
    assert_eq!(check.leaks().len(), 1, "what each run leaves is still seen");
    let id = check.finding("")["id"].as_str().unwrap();
    cotenant.run(&format!("replay {id}"), &[]).exits(1).says("fresh copy");
    cotenant.shell("run", script).exits(1).on_copies();
    assert_eq!(checked.whole_dump(), plain.whole_dump());
    assert_eq!((checked.copies(), cotenant.read("cotenant.out/ledger.jsonl").lines().count()), (vec![], 1));
}

#[test]
fn diagnose_has_its_quiet_runs_on_the_real_database_and_its_scenarios_on_copies() {
    let database = Database::new(NOTES);
    Cotenant::on(&database).shell("diagnose --runs 2", COUNTS_ALL_NOTES).exits(1).on_copies();
    assert_eq!(database.sql("SELECT last_value FROM notes_id_seq"), "2");
}

#[test]
fn a_failure_that_skips_its_clean_up_does_not_upset_the_next_run() {
    let tests = "@pytest.mark.parametrize('n', range(2))\ndef test_flawed(n):\n    \
        sql(\"INSERT INTO notes (author_id) VALUES ('me')\")\n    assert count() == 1\n    \
        sql(\"DELETE FROM notes WHERE author_id = 'me'\")\ndef test_sound(): assert count() >= 0\n";
    let database = Database::new(NOTES);
    pytest_on(&database, tests).run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 2, 1);
    assert_eq!(database.dump(), [""; 0]);
}

/// A cache or a topic that is keyed by id would otherwise show one run what an earlier one left.
#[test]
fn no_run_draws_the_ids_of_an_earlier_one() {
    let script = format!(r#"mkdir "cache-$(sql "SELECT nextval('tickets')")"; {COUNTS_ALL_NOTES}"#);
    let check = Cotenant::on(&Database::new(&format!("{NOTES}; CREATE SEQUENCE tickets"))).shell("check", &script);
    assert_eq!(check.exits(1).on_copies().finding("")["kind"], "owns-table");
}

#[test]
fn nothing_is_skipped_for_being_hard_to_remove_and_triggers_stay_on() {
    let database = Database::new(
        "CREATE TABLE published (n int); CREATE PUBLICATION feed FOR TABLE published;
        CREATE TABLE unmarked (hits int NOT NULL);
        CREATE TABLE totals AS SELECT 0 AS n; CREATE TABLE counted (id serial PRIMARY KEY);
        CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP = 'DELETE' THEN RAISE 'for ever'; END IF; UPDATE totals SET n = n + 1; RETURN NULL;
        END $$;
        CREATE TRIGGER tally AFTER INSERT OR DELETE ON counted FOR EACH ROW EXECUTE FUNCTION tally()",
    );
    let script =
        r#"sql "TABLE published" "UPDATE unmarked SET hits = 1" "TABLE counted" "SELECT 'total', n FROM totals""#;
    let run = Cotenant::on(&database).shell("run", script).exits(0).says("3 foreign rows put in").says("total|1");
    assert_eq!((run.list("skipped").len(), database.dump().len()), (0, 1));
}

#[test]
fn a_test_is_not_accused_of_rows_that_could_not_be_taken_out_of_its_way() {
    let database = Database::new("CREATE TABLE events (n int); CREATE PUBLICATION feed FOR TABLE events");
    let script = r#"sql "TABLE events" "ALTER TABLE events ADD extra int NOT NULL" "ALTER TABLE events DROP extra""#;
    let check = Cotenant::on(&database).shell("check", script).says("could not be taken out");
    assert_eq!(check.verdicts().into_values().collect::<Vec<_>>(), ["unstable"]);
}

#[test]
fn a_copy_has_the_owner_the_rights_and_the_settings_of_its_source() {
    let database = Database::new(NOTES);
    let name = &database.name;
    database.sql(&format!(
        r#"CREATE ROLE {name}_owner; CREATE ROLE "{name} Reader"; ALTER DATABASE {name} OWNER TO {name}_owner;
        REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC; GRANT CREATE ON DATABASE {name} TO "{name} Reader" WITH GRANT OPTION;
        ALTER DATABASE {name} CONNECTION LIMIT 40; COMMENT ON DATABASE {name} IS 'it''s ours';
        ALTER DATABASE {name} SET search_path = "$user", "A b", public; ALTER DATABASE {name} SET shop.mode = 'a=b, c';
        ALTER ROLE tester IN DATABASE {name} SET timezone = 'Asia/Tokyo'"#
    ));
    let attributes = "SELECT datdba::regrole, ARRAY(SELECT unnest(datacl)::text ORDER BY 1), datconnlimit, \
        shobj_description(oid, 'pg_database'), current_setting('search_path'), current_setting('shop.mode'), \
        current_setting('timezone') FROM pg_database WHERE datname = current_database()";
    let cotenant = Cotenant::on(&database);
    cotenant.shell("check", &noting(attributes)).exits(1).on_copies();
    assert_eq!(distinct_lines(&cotenant.read("seen")), [database.sql(attributes)]);
}

#[test]
fn a_copy_has_both_ends_of_the_name_and_there_is_one_at_a_time() {
    let database = Database::new(NOTES);
    let name = &database.name;
    let query = format!(
        "SELECT current_database() LIKE '{name}%' AND current_database() LIKE '%{name}', count(*) \
        FROM pg_database WHERE datallowconn AND starts_with(datname, '{name}_')"
    );
    let cotenant = Cotenant::on(&database);
    cotenant.shell("check", &noting(&query)).exits(1).on_copies();
    assert_eq!(distinct_lines(&cotenant.read("seen")), ["t|0", "t|1"]);
}

#[test]
fn each_database_that_the_suite_uses_is_copied() {
    let (home, other) = (Database::new(NOTES), Database::new(NOTES));
    let script =
        format!(r#"sql "INSERT INTO notes (author_id) VALUES ('me')"; DATABASE_URL=$OTHER; {COUNTS_ALL_NOTES}"#);
    Cotenant::on(&home).env("OTHER", &other.url()).shell("check", &script).exits(1).on_copies();
    let drawn = [&home, &other].map(|database| database.sql("SELECT last_value FROM notes_id_seq"));
    assert_eq!((drawn, other.copies()), (["1", "1"].map(String::from), vec![]));
}

#[test]
fn a_test_that_trips_over_leftovers_is_told_without_another_run_on_the_real_database() {
    let database = Database::new("CREATE TABLE users (id serial, name text UNIQUE)");
    let check = Cotenant::on(&database).shell("check", r#"sql "INSERT INTO users (name) VALUES ('ann')""#);
    assert_eq!(check.exits(1).on_copies().finding("")["kind"], "leftovers");
    assert_eq!(database.sql("SELECT last_value FROM users_id_seq"), "1");
}

#[test]
fn leftovers_are_told_apart_in_a_suite_that_could_have_noticed_the_copy() {
    let database = Database::new("CREATE TABLE users (name text UNIQUE)");
    let script = r#"sql "SELECT current_database()" "INSERT INTO users VALUES ('ann')" "TABLE users""#;
    assert_eq!(Cotenant::on(&database).shell("check", script).exits(1).on_copies().finding("")["kind"], "leftovers");
    assert_eq!(database.dump().len(), 1);
}

#[test]
fn the_reset_acts_on_the_copy_that_the_run_gets() {
    let database = Database::new(NOTES);
    let reset =
        r#"reset = '''psql "$DATABASE_URL" -qc "TRUNCATE notes" -c "INSERT INTO notes (author_id) VALUES ('seed')"'''"#;
    let script = r#"[ "$(sql "DELETE FROM notes WHERE author_id = 'seed' RETURNING 1")" = 1 ]"#;
    Cotenant::on(&database).file("cotenant.toml", reset).shell("check", script).exits(0).on_copies().says("1 survived");
    assert_eq!(database.sql("SELECT last_value FROM notes_id_seq"), "1");
}

#[test]
fn a_throwaway_server_keeps_its_names_and_starts_each_run_from_one_state() {
    let create = "CREATE TABLE IF NOT EXISTS notes (id serial PRIMARY KEY, author_id text NOT NULL, body text)";
    let script = format!(
        r#"sql "{create}" "CREATE TABLE IF NOT EXISTS runs ()" "INSERT INTO runs DEFAULT VALUES"; {}"#,
        noting("SELECT current_database(), count(*) FROM runs")
    );
    let config = "[[table]]\nname = 'runs'\nshared = false";
    for (setup, seen) in [("", &["postgres|1", "postgres|2"][..]), ("setup = 'true'\n", &["postgres|1"])] {
        let cotenant = Cotenant::default().file("cotenant.toml", &format!("{setup}{config}"));
        cotenant.shell("check --postgres ephemeral", &script).exits(1).on_copies();
        assert_eq!(distinct_lines(&cotenant.read("seen")), seen);
    }
}

const DJANGO_TESTS: &str = "from django.test import TestCase\nfrom ingest.models import Batch\n\
    class Count(TestCase):\n    def test_flawed(self):\n        Batch.objects.create(name='morning')\n        \
    assert Batch.objects.count() == 1\n";

fn django(cotenant: &Cotenant, flag: &str) -> Finished {
    cotenant.shell("check --scenario writer", &format!("python3 -m django test --settings site_settings {flag}"))
}

#[test]
fn django_is_on_a_copy_with_keepdb_and_never_drops_a_database_behind_the_copys_back() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let kept = Database { server: &server, name: format!("test_{}", database.name) };
    let cotenant = Cotenant::on(&database).env("PYTHONPATH", &suite("django").display().to_string());
    let cotenant = cotenant.file("test_count.py", DJANGO_TESTS);
    // The first check's rehearsal creates the test database.
    for runs in ["1", "2"] {
        django(&cotenant, "--keepdb").exits(1).on_copies();
        assert_eq!(kept.sql("SELECT last_value FROM ingest_batch_id_seq"), runs);
    }
    let before = database.whole_dump();
    let check = django(&cotenant, "--noinput").exits(4);
    assert_eq!(check.report["servers"][0]["isolation"], "in-place");
    let others = "SELECT string_agg(datname, ' ') FROM pg_database WHERE datname !~ '^(postgres|template.)$'";
    assert_eq!((database.sql(others), database.whole_dump()), (database.name.clone(), before));
}

#[test]
fn what_differs_from_one_plain_run_is_reported() {
    let database = Database::new(&format!("{NOTES}; CREATE TABLE archive (LIKE notes); CREATE TABLE other (n int)"));
    let script = r#"sql "WITH gone AS (DELETE FROM notes RETURNING *) INSERT INTO archive TABLE gone""#;
    let cotenant = Cotenant::on(&database);
    assert_eq!(cotenant.shell("check", script).exits(0).on_copies().list("changed").len(), 0);
    let check = cotenant.shell("check --in-place", script).exits(0).in_place("--in-place");
    assert_eq!(check.list("changed"), ["table:public.archive"]);
    let check = check.says("table:public.archive has 1 row, and had 0").says("1 table CHANGED");
    assert!(!check.output.contains("none left"), "{}", check.output);
}

#[test]
fn a_change_of_schema_that_fails_for_its_own_reasons_excuses_no_test() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN new; END';
        CREATE TRIGGER touch BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION touch()"
    ));
    let script = format!(r#"sql "TABLE notes" "ALTER TABLE notes ADD body text" || :; {COUNTS_ALL_NOTES}"#);
    Cotenant::on(&database).shell("check", &script).exits(1).on_copies();
}

#[test]
fn a_sequence_that_the_suite_restarts_is_not_advanced_by_a_run_that_failed_first() {
    let script = r#"[ "$(sql "INSERT INTO notes (author_id) VALUES ('me') RETURNING id")" = 1 ]; sql "TRUNCATE notes RESTART IDENTITY""#;
    let check = Cotenant::on(&Database::new(NOTES)).shell("check", script).exits(1).on_copies();
    assert_eq!(check.finding("")["kind"], "owns-table");
}

#[test]
fn databases_that_the_suite_makes_and_drops_beside_its_own_do_not_cost_the_copies() {
    let server = Postgres::start();
    for beside in [
        r#"dropdb --if-exists scratch; createdb scratch; psql -Xq scratch -c "CREATE TABLE t (n int)""#,
        r#"trap 'for name in $(sql "SELECT datname FROM pg_database WHERE starts_with(datname, '\''${PGDATABASE}_'\'')"); do dropdb $name; done' EXIT"#,
    ] {
        let script = format!("{beside}; {COUNTS_ALL_NOTES}");
        Cotenant::on(&server.database(NOTES)).shell("check", &script).exits(1).on_copies();
    }
}

#[test]
fn a_database_whose_name_only_looked_new_in_each_run_is_copied_too() {
    let server = Postgres::start();
    let script = format!(
        r#"sql "TABLE notes"; createdb run_20261226 2>/dev/null && psql -Xq run_20261226 -c "{NOTES}"
        [ "$(psql -XAt run_20261226 -c "SELECT count(*) FROM notes")" = 0 ]"#
    );
    Cotenant::on(&server.database(NOTES)).shell("check", &script).exits(1).on_copies();
    assert_eq!(
        Database { server: &server, name: "run_20261226".into() }.sql("SELECT is_called FROM notes_id_seq"),
        "f"
    );
}
