//! A ledger outlives the state that it was written in. `clean` still deletes only what is provably foreign.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database, Postgres, output_of, tool, wait_until};
use serde_json::Value;

/// Leaves one foreign row in `table`, and its line in the ledger.
fn killed_in_a_pass(database: &Database<'_>, table: &str) -> Cotenant {
    let cotenant = Cotenant::on(database).in_place();
    let script = format!(r#"[ "$(sql "SELECT count(*) FROM {table}")" = 0 ] || {{ touch crowded; sleep 600; }}"#);
    let running = cotenant.start_shell("check", &script);
    wait_until("the pass is under way", || cotenant.path("crowded").exists());
    running.signal("KILL");
    running.finish();
    cotenant
}

/// Puts a row of the user's in the foreign row's place, and has the ledger name its transaction. That is what
/// `clean` meets when a server gives an id out twice.
fn give_out_its_ids_again(cotenant: Cotenant, database: &Database<'_>, table: &str, more: &str) -> Cotenant {
    let ledger = cotenant.read("cotenant.out/ledger.jsonl");
    let (header, entry) = ledger.split_once('\n').unwrap();
    let mut entry: Value = serde_json::from_str(entry).unwrap();
    let id = entry["key"]["id"].as_str().unwrap();
    database.sql(&format!("DELETE FROM {table}; INSERT INTO {table} VALUES ({id}{more})"));
    entry["xmin"] = database.sql(&format!("SELECT xmin FROM {table}")).into();
    cotenant.file("cotenant.out/ledger.jsonl", &format!("{header}\n{entry}\n"))
}

#[test]
fn a_key_and_a_transaction_id_prove_nothing_without_the_contents() {
    let database = Database::new(NOTES);
    let cotenant = give_out_its_ids_again(killed_in_a_pass(&database, "notes"), &database, "notes", ", 'mine'");
    cotenant.run("clean", &[]).says("0 removed");
    assert_eq!(database.sql("SELECT author_id FROM notes"), "mine");
}

#[test]
fn after_a_crash_a_row_with_no_minted_value_is_reported_and_kept() {
    let server = Postgres::start();
    let database = server.database("CREATE TABLE ids (id serial PRIMARY KEY)");
    let cotenant = killed_in_a_pass(&database, "ids");
    server.restart();
    give_out_its_ids_again(cotenant, &database, "ids", "").run("clean", &[]).exits(3).says("cannot be told");
    assert_eq!(database.dump().len(), 1);
}

#[test]
fn after_a_dump_and_a_restore_a_row_is_found_by_its_minted_value_or_reported() {
    for (schema, table, code, said, rows) in
        [(NOTES, "notes", 0, "1 removed", 0), ("CREATE TABLE ids (id serial PRIMARY KEY)", "ids", 3, "1 left", 1)]
    {
        let database = Database::new(schema);
        let cotenant = killed_in_a_pass(&database, table);
        let restore = r#"dump=$(pg_dump --clean "$0"); printf '%s\n' "$dump" | psql -Xq -v ON_ERROR_STOP=1 "$0""#;
        output_of(tool("sh").args(["-ec", restore, &database.url()]));
        cotenant.run("clean", &[]).exits(code).says(said).says("0 already gone");
        assert_eq!(database.dump().len(), rows);
    }
}

#[test]
fn a_ledger_of_the_first_release_is_still_cleaned() {
    let database = Database::new("CREATE TABLE ids (id serial PRIMARY KEY)");
    let cotenant = killed_in_a_pass(&database, "ids");
    let ledger = cotenant.read("cotenant.out/ledger.jsonl");
    let mut entry: Value = serde_json::from_str(ledger.lines().nth(1).unwrap()).unwrap();
    entry["history"] = entry["history"].as_str().unwrap().split(' ').take(2).collect::<Vec<_>>().join(" ").into();
    let cotenant = cotenant.file("cotenant.out/ledger.jsonl", &format!("{{\"version\":1}}\n{entry}\n"));
    cotenant.run("clean", &[]).exits(0).says("1 removed");
    assert_eq!(database.dump(), [""; 0]);
}
