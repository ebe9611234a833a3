//! Passwords and values stay out of what is saved, and names stay whole.

use std::os::unix::fs::PermissionsExt;

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, pytest_on};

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
    for file in ["rehearsal.json", "logs/001-run.log", "debug.log"] {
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
    cotenant.run("check --scenario writer", &["pytest"]).exits(0).says("only canary@example.com may write");
    for file in ["report.json", "report.html", "summary.md", "debug.log"] {
        let saved = cotenant.read(&format!("cotenant.out/{file}"));
        assert!(saved.contains("raised an error") && !saved.contains("canary"), "{saved}");
    }
}
