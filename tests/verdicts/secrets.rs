//! Passwords and values stay out of what is saved, and names stay whole.

use std::os::unix::fs::PermissionsExt;

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, assert_no_canary_is_published, pytest, pytest_on};

/// A superuser of its own, and its URL. `encoded` is the password as a URL spells it.
fn login(database: &Database<'_>, password: &str, encoded: &str) -> String {
    let role = format!("user_{}", database.name);
    database.sql(&format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD $${password}$$"));
    format!("postgres://{role}:{encoded}@{}", database.url().rsplit_once('@').unwrap().1)
}

#[test]
fn a_password_that_is_a_word_changes_no_name() {
    let database = Database::new(NOTES);
    let tests = "def test_notes_are_mine(): assert count() == 0, os.environ['DATABASE_URL']\n";
    let cotenant = pytest_on(&database, tests).env("DATABASE_URL", &login(&database, "notes", "notes"));
    let check = cotenant.run("check --scenario writer", &["pytest"]).exits(1).says(":***@");
    assert_eq!(check.findings(), ["owns-table test_it.py::test_notes_are_mine table:public.notes"]);
    cotenant.run(&format!("replay {}", check.list("findings")[0]["id"].as_str().unwrap()), &[]).exits(1);
}

#[test]
fn an_escaped_password_is_masked_and_files_with_values_are_private() {
    let database = Database::new(NOTES);
    let tests = r#"
import json
def test_it():
    password = os.environ["PGPASSWORD"]
    print(count(), repr(password), json.dumps(password), password.encode())
"#;
    let url = login(&database, "kestrel\\\"é'7", "kestrel%5C%22%C3%A9%277");
    let cotenant = pytest_on(&database, tests).env("DATABASE_URL", &url);
    let run = cotenant.run("run --scenario none", &["pytest", "-s"]).exits(0).says(r#"'***' "***" b'***'"#);
    assert!(!run.output.contains("kestrel"));
    for file in ["private-values.json", "logs/001-run.log", "debug.log"] {
        let mode = cotenant.path("cotenant.out").join(file).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
}

#[test]
fn a_row_that_a_trigger_quotes_is_in_no_saved_file() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE owners AS SELECT 'canary@example.com' AS email; CREATE TABLE drafts (n int);
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE 'only % may write', (SELECT email FROM owners);
        END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION refuse()"
    ));
    let cotenant = pytest_on(&database, "def test_it(): assert count() >= 0; sql('SELECT FROM drafts')\n");
    cotenant.run("check --scenario writer", &["pytest"]).exits(4).says("only canary@example.com may write");
    for file in ["report.json", "report.html", "summary.md", "debug.log"] {
        let saved = cotenant.read(&format!("cotenant.out/{file}"));
        assert!(saved.contains("raised an error") && !saved.contains("canary"), "{saved}");
    }
}

#[test]
fn no_file_has_a_secret_of_the_commands_or_the_environment() {
    let tests = r#"
def test_flawed():
    print(dict(os.environ))
    sql("DELETE FROM notes WHERE id = %s", sql("INSERT INTO notes (author_id) VALUES (%s) RETURNING id", [os.environ["API_KEY"]]).fetchone())
    assert sql("SELECT author_id FROM notes").fetchall() == []
"#;
    let cotenant = pytest(tests).env("API_KEY", "sk_hush1x").env("SORT_KEY", "author_id").file(
        "cotenant.toml",
        r#"setup = "PGPASSWORD=hush2 true -c \"ALTER ROLE a PASSWORD 'hush 3'\""
           reset = "echo --password hush4 'https://a.invalid/?token=hush%2F5' hush/5""#,
    );
    let command = ["env", "CACHE_URL=redis://:hush6@a.invalid/0", "DB_PASS=a b;hush7", "sh", "-c", "pytest -s"];
    let check = cotenant.run("check --scenario writer", &[&command[..], &["sh", "--token", "hush"]].concat()).exits(1);
    assert_eq!(check.finding("test_flawed")["trigger"], "SELECT author_id FROM notes");
    assert_eq!(cotenant.directly(&["sh", "-c", "grep -r hush cotenant.out; echo $?"]), "1");
}

#[test]
fn a_replay_asks_for_what_the_report_has_masked() {
    let cotenant = pytest("def test_flawed(): assert count() == 0\n");
    let command = ["env", "API_TOKEN=hush1", "pytest"];
    let check = cotenant.run("check --scenario writer --setup PGPASSWORD=hush2", &command).exits(1);
    let replay = format!("replay {}", check.finding("test_flawed")["id"].as_str().unwrap());
    cotenant.run(&replay, &[]).exits(2).says("cotenant replay ID -- COMMAND");
    cotenant.run(&replay, &command).exits(2).says("cotenant replay ID --setup SCRIPT");
    cotenant.run(&format!("{replay} --setup true"), &command).exits(1);

    // A script that only names a variable is kept whole.
    let cotenant = cotenant.env("OWNER", "hush2");
    cotenant.run("check --scenario writer --setup PGPASSWORD=$OWNER", &["pytest"]).exits(1);
    cotenant.run(&replay, &[]).exits(1);
}

#[test]
fn no_value_of_any_statement_is_uploaded_or_cached() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE keys (name text PRIMARY KEY, state text, raw bytea, doc jsonb, tags text[]);
        CREATE VIEW live_keys AS SELECT * FROM keys WHERE state <> 'canary-view';
        CREATE FUNCTION find(text) RETURNS bigint LANGUAGE sql AS $$ SELECT count(*) FROM keys WHERE name = $1 $$"
    ));
    let tests = r#"
import uuid
@pytest.mark.parametrize("n", range(2))
def test_sound(n):
    with psycopg.connect(os.environ["DATABASE_URL"]) as c:
        c.execute("INSERT INTO keys VALUES (%s, %b, %b, %s, %s)", ["canary-1", "canary-2", b"canary-3", '{"canary-4": "canary-5"}', ["canary-6"]])
        c.execute("INSERT INTO keys (name, state) VALUES ('canary-7', $$canary-8$$) /* canary-9 */")
        with c.cursor().copy("COPY keys (name) FROM STDIN") as copy: copy.write_row(["canary-10"])
    sql("INSERT INTO keys (name) VALUES ('canary-7') ON CONFLICT (name) DO UPDATE SET state = 'canary-11'")
    sql("UPDATE keys SET state = 'canary-12', raw = %b WHERE name = %s", [b"canary-13", "canary-1"])
    sql("SELECT FROM keys WHERE name LIKE 'canary-1%' AND state > 'canary-14' AND 'canary-6' = ANY (tags)")
    sql("""SELECT FROM live_keys WHERE doc ->> 'canary-4' = 'canary-5' AND doc @> '{"canary-4": "canary-15"}'""")
    sql("SELECT find('canary-16'), pg_notify('keys', 'canary-17'), set_config('app.key', 'canary-18', false)")
    sql("SELECT FROM pg_stat_activity WHERE application_name = 'canary-19'")
    sql("""DO $$ BEGIN
        PERFORM FROM keys WHERE name = 'canary_23';
        UPDATE keys SET state = 'from canary_24' WHERE 'canary_25' = name;
        EXECUTE 'DELETE FROM keys WHERE name = ' || quote_literal('canary_26');
    END $$""")
    sql("PREPARE p AS SELECT FROM keys WHERE name = 'canary_27'; EXECUTE p; COMMENT ON TABLE keys IS 'canary_28'")
    table = "t_" + uuid.uuid4().hex
    sql(f"CREATE TABLE {table} (a text DEFAULT 'canary-20')"); sql(f"DROP TABLE {table}")
    sql("DELETE FROM keys WHERE name IN ('canary-1', 'canary-7', 'canary-10')")
def test_flawed():
    found = sql("SELECT body FROM notes WHERE body IS DISTINCT FROM 'canary-21'").fetchall()
    assert not found, os.environ["PLANTED"]
"#;
    let cotenant = pytest_on(&database, tests).env("PLANTED", "canary-22");
    cotenant.run("check --scenario writer", &["pytest"]).exits(1).finding("test_flawed");
    assert_no_canary_is_published(&cotenant);
}
