//! In place, foreign rows go, and nothing else does.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database, wait_until};

/// Passes the rehearsal. With a neighbour it notes its process id and hangs.
const HANGS_WHEN_CROWDED: &str =
    r#"[ "$(sql "SELECT count(*) FROM notes")" = 0 ] || { sleep 600 & echo $! >pid.new; mv pid.new pid; wait; }"#;

pub fn is_running(pid: &str) -> bool {
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    !state.trim_ascii().is_empty() && !state.contains(&b'Z')
}

#[test]
fn a_signal_stops_the_suite_and_takes_the_rows_back() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let database = Database::new(NOTES);
        let cotenant = Cotenant::on(&database).in_place();
        let running = cotenant.start_shell("check", HANGS_WHEN_CROWDED);
        wait_until("the suite hangs", || cotenant.path("pid").exists());
        assert_eq!(database.dump().len(), 1);
        running.signal(signal);
        assert_eq!(running.finish().exits(code).report["verdict"], "inconclusive");
        assert_eq!(database.dump(), [""; 0]);
        wait_until("the suite's child has gone", || {
            !is_running(&std::fs::read_to_string(cotenant.path("pid")).unwrap())
        });
    }
}

#[test]
fn after_kill_9_the_ledger_lets_clean_finish_the_job() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::on(&database).in_place();
    let running = cotenant.start_shell("check", HANGS_WHEN_CROWDED);
    wait_until("the suite hangs", || cotenant.path("pid").exists());
    cotenant.run("clean", &[]).exits(3).says("another cotenant is using");
    running.signal("KILL");
    running.finish();
    wait_until("the suite's child has gone", || !is_running(&std::fs::read_to_string(cotenant.path("pid")).unwrap()));
    assert_eq!(database.dump().len(), 1);
    cotenant
        .run("clean", &[])
        .exits(0)
        .says("1 inserted, 0 derived by triggers, 1 removed, 0 already gone, 0 left behind");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_users_row_that_took_a_foreign_rows_key_is_kept() {
    for columns in [
        "author_id text NOT NULL DEFAULT 'me'",
        "hits int NOT NULL DEFAULT 0",
        "until timestamp DEFAULT '9999-12-31 23:59:58.123456'",
    ] {
        for emptying in [r#""TRUNCATE t RESTART IDENTITY""#, r#""DELETE FROM t" "ALTER SEQUENCE t_id_seq RESTART""#] {
            let database = Database::new(&format!("CREATE TABLE t (id serial PRIMARY KEY, {columns})"));
            // Behind EXPLAIN the INSERT gets no foreign row ahead of it, and so draws the first id.
            let script = format!(
                r#"sql {emptying} "SELECT * FROM t" {emptying} "EXPLAIN ANALYZE INSERT INTO t DEFAULT VALUES""#
            );
            let run = Cotenant::on(&database).in_place().shell("run", &script).exits(0);
            assert_ne!(run.report["foreign_rows"]["inserted"], 0);
            assert_eq!(database.sql("SELECT id FROM t"), "1");
        }
    }
}

#[test]
fn a_foreign_row_that_the_suite_updated_is_still_removed() {
    for key in ["PRIMARY KEY", ""] {
        let database = Database::new(&format!(
            "CREATE TABLE t (id serial {key}, hits int NOT NULL DEFAULT 0); INSERT INTO t DEFAULT VALUES"
        ));
        Cotenant::on(&database)
            .in_place()
            .shell("run", r#"sql "UPDATE t SET hits = hits + 1""#)
            .exits(0)
            .says("1 foreign row put in, and taken out again");
        assert_eq!(database.sql("SELECT id FROM t"), "1");
    }
}

#[test]
fn a_foreign_row_with_someone_elses_child_is_left_and_reported() {
    let database =
        Database::new(&format!("{NOTES}; CREATE TABLE replies (note int REFERENCES notes ON DELETE CASCADE)"));
    let cotenant = Cotenant::on(&database).in_place();
    cotenant
        .shell("run", r#"sql "INSERT INTO replies SELECT id FROM notes""#)
        .says("1 in public.notes: other rows now refer to them");
    assert_eq!(database.sql("SELECT count(*) FROM replies"), "1");

    database.sql("DELETE FROM replies");
    cotenant.run("clean", &[]).exits(0);
    assert_eq!(database.dump(), [""; 0]);
}

fn with_trigger(body: &str) -> Database<'static> {
    Database::new(&format!(
        "{NOTES}; CREATE TABLE audit (action text); CREATE TABLE totals (notes int PRIMARY KEY); INSERT INTO totals VALUES (0);
        CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
        CREATE TRIGGER react AFTER INSERT OR DELETE ON notes FOR EACH ROW EXECUTE FUNCTION react()"
    ))
}

#[test]
fn rows_that_triggers_derive_are_removed_too() {
    for body in [
        "INSERT INTO audit VALUES (TG_OP)",
        "BEGIN INSERT INTO audit VALUES (TG_OP); EXCEPTION WHEN OTHERS THEN NULL; END",
    ] {
        let database = with_trigger(body);
        let before = database.dump();
        let run = Cotenant::on(&database).in_place().shell("run", r#"sql "SELECT * FROM notes""#).exits(0);
        assert_eq!(run.report["foreign_rows"]["derived"], 2);
        assert_eq!(database.dump(), before);
    }
}

#[test]
fn a_table_is_skipped_if_its_triggers_would_touch_the_users_rows_or_keep_ours() {
    for (body, reason) in [
        ("UPDATE totals SET notes = notes + 1", "its triggers change public.totals"),
        (
            "BEGIN INSERT INTO totals VALUES (0); EXCEPTION WHEN unique_violation THEN UPDATE totals SET notes = 0; END",
            "its triggers change public.totals",
        ),
        (
            "INSERT INTO totals VALUES (1) ON CONFLICT (notes) DO UPDATE SET notes = 1",
            "its triggers change public.totals",
        ),
        ("DELETE FROM totals", "delete other rows"),
        ("TRUNCATE totals", "truncate or alter totals"),
        ("INSERT INTO totals VALUES (1) ON CONFLICT DO NOTHING", "the suite's rows would share"),
        ("IF TG_OP = 'DELETE' THEN UPDATE totals SET notes = 1; END IF", "its triggers change public.totals"),
        ("IF TG_OP = 'DELETE' THEN RAISE 'notes are for ever'; END IF", "could not be taken back"),
    ] {
        let database = with_trigger(body);
        let before = database.dump();
        Cotenant::on(&database).in_place().shell("check", r#"sql "SELECT * FROM notes""#).exits(4).says(reason);
        assert_eq!(database.dump(), before);
    }
}

#[test]
fn a_neighbour_that_may_not_delete_does_not_insert() {
    let database = Database::new(NOTES);
    let role = format!("{}_clerk", database.name);
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'clerk-pw'; GRANT SELECT, INSERT ON notes TO {role}; GRANT ALL ON notes_id_seq TO {role}"));
    let url = format!("postgres://{role}:clerk-pw@localhost:{}/{}", database.server.port, database.name);
    Cotenant::default()
        .env("DATABASE_URL", &url)
        .in_place()
        .shell("check", r#"sql "SELECT * FROM notes""#)
        .exits(4)
        .says("needs INSERT, SELECT and DELETE");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn foreign_rows_do_not_break_a_migration() {
    let script =
        r#"sql "SELECT * FROM notes" "ALTER TABLE notes ADD extra int NOT NULL" "ALTER TABLE notes DROP extra""#;
    Cotenant::on(&Database::new(NOTES)).shell("check", script).exits(0);
}

#[test]
fn an_update_that_refreshes_a_timestamp_does_not_hide_a_foreign_row() {
    let database = Database::new(
        "CREATE TABLE t (id serial PRIMARY KEY, done bool NOT NULL DEFAULT false, at timestamptz NOT NULL DEFAULT now())",
    );
    Cotenant::on(&database)
        .in_place()
        .shell("run", r#"sql "UPDATE t SET done = true, at = now()""#)
        .exits(0)
        .says("1 foreign row put in");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_table_whose_updates_would_erase_every_mark_is_skipped() {
    let database = Database::new("CREATE TABLE t (hits int NOT NULL)");
    Cotenant::on(&database)
        .in_place()
        .shell("run", r#"sql "UPDATE t SET hits = hits + 1""#)
        .exits(4)
        .says("no column would still identify");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn each_row_is_tried_against_a_trigger_that_keeps_only_some() {
    let database = Database::new(
        "CREATE TABLE t (id serial PRIMARY KEY, status text NOT NULL DEFAULT 'draft' CHECK (status IN ('draft', 'posted')));
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'posted for ever'; END $$;
        CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW WHEN (old.status = 'posted') EXECUTE FUNCTION keep()",
    );
    Cotenant::on(&database)
        .in_place()
        .shell("run", r#"sql "SELECT * FROM t" "SELECT * FROM t WHERE status = 'posted'""#)
        .exits(0)
        .says("posted for ever");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_default_that_updates_the_users_rows_is_noticed() {
    let database = Database::new(
        "CREATE TABLE counter AS SELECT 0 AS n;
        CREATE FUNCTION next() RETURNS int LANGUAGE sql AS 'UPDATE counter SET n = n + 1 RETURNING n';
        CREATE TABLE t (number int NOT NULL DEFAULT next())",
    );
    Cotenant::on(&database).in_place().shell("run", r#"sql "SELECT * FROM t""#).exits(4).says("change public.counter");
    assert_eq!(database.sql("TABLE counter"), "0");
}

#[test]
fn a_foreign_row_whose_key_or_mark_was_changed_is_removed_or_reported() {
    for (key, change, outcome) in [
        ("id, status", "UPDATE t SET status = 'done'", "none left"),
        ("id", "UPDATE t SET id = id + 1000", "SOME LEFT"),
        ("id", "DO 'BEGIN UPDATE t SET email = md5(email); END'", "SOME LEFT"),
    ] {
        let database = Database::new(&format!(
            "CREATE TABLE t (id serial, email text NOT NULL, status text DEFAULT 'new', PRIMARY KEY ({key}))"
        ));
        Cotenant::on(&database)
            .in_place()
            .shell("run", &format!(r#"sql "SELECT * FROM t" "{change}""#))
            .exits(0)
            .says(outcome);
        assert_eq!(database.dump().is_empty(), outcome == "none left");
    }
}

#[test]
fn rows_that_triggers_derive_while_the_suite_works_on_a_foreign_row_are_removed() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE history (id serial PRIMARY KEY, note int NOT NULL REFERENCES notes ON DELETE CASCADE);
        CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO history (note) VALUES (new.id); RETURN NULL; END $$;
        CREATE TRIGGER log AFTER INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION log();
        INSERT INTO notes (author_id) VALUES ('me')"
    ));
    Cotenant::on(&database)
        .in_place()
        .shell("run", r#"sql "UPDATE notes SET body = 'read'""#)
        .exits(0)
        .says("and taken out again");
    assert_eq!(database.sql("SELECT array_agg(note) FROM history"), "{1,1,1}");
}

/// Rows that were read are counted, and not seconds, so that a busy machine changes nothing.
#[test]
fn a_large_table_that_a_trigger_feeds_is_not_read_for_each_row() {
    for key in ["id bigserial PRIMARY KEY,", "id uuid PRIMARY KEY DEFAULT gen_random_uuid(),", ""] {
        let database = Database::new(&format!(
            "{NOTES}; CREATE TABLE audit ({key} action text) WITH (autovacuum_enabled = off);
            INSERT INTO audit (action) SELECT 'old' FROM generate_series(1, 50000); ANALYZE audit;
            CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO audit (action) VALUES (TG_OP); RETURN NULL;
            END $$;
            CREATE TRIGGER log AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION log()"
        ));
        let script = format!("sql{}", r#" "SELECT FROM notes""#.repeat(8));
        Cotenant::on(&database).in_place().shell("run", &script).says("8 foreign rows put in, none left");
        let read = "SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables WHERE relname = 'audit'";
        // Taking stock of the table reads it a few times in a command, however many rows go in.
        assert!(database.sql(read).parse::<u32>().unwrap() < 8 * 50_000, "{key}: {}", database.sql(read));
    }
}

#[test]
fn rows_are_removed_from_a_table_that_hundreds_of_others_refer_to() {
    let children: String = (0..400).map(|n| format!("; CREATE TABLE child{n} (note int REFERENCES notes)")).collect();
    let database = Database::new(&format!("{NOTES}{children}"));
    Cotenant::on(&database).in_place().shell("run", r#"sql "SELECT FROM notes" "SELECT FROM notes""#).says("none left");
    assert_eq!(database.sql("SELECT count(*) FROM notes"), "0");
}
