//! The basic pair, with each client and each runner.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database, Finished, Postgres, certificate, is_flawed, suite};

/// Checks a suite, whose first finding must be placed in its own test and file.
#[track_caller]
fn judged(cotenant: Cotenant, command: &str, (flawed, sound): (usize, usize), file: &str) -> Finished {
    let command: Vec<_> = command.split(' ').collect();
    let check = cotenant.run("check --scenario writer --neighbours anyone", &command).judges_rightly_sparing(
        "owns-table",
        flawed,
        sound,
        &["offline"],
    );
    let finding = &check.list("findings")[0];
    assert!(
        finding["trigger_is_own"] == true && finding["location"].as_str().unwrap_or(file).contains(file),
        "{finding}"
    );
    let ran_alone = format!("control {} passed", finding["test"].as_str().unwrap());
    check.says(&ran_alone)
}

fn within(directory: &str) -> Cotenant {
    Cotenant::on(&Database::for_suites()).within(suite(directory))
}

#[test]
fn asyncpg_and_sqlalchemy() {
    judged(within("python"), "pytest test_clients.py", (2, 2), "test_clients.py:");
}

#[test]
fn django_isolates_its_tests_and_can_be_crowded_only_in_a_database_that_it_keeps() {
    judged(within("django").with_pytest_plugins(), "pytest --reuse-db", (1, 1), "test_ingest.py:");
    let django = within("django").with_pytest_plugins();
    let check = django.run("check --neighbours anyone", &["pytest"]).exits(4).says("Nothing was injected");
    check.says("Not run  writer: the suite uses no table that outlives a run");
    // The first test's fixture creates and migrates the database.
    django.run("check", &["pytest", "--reuse-db"]).exits(0).says("are rolled back after each test");
}

#[test]
fn lib_pq_and_gos_sqlx() {
    judged(within("go"), "go test ./databasesql", (2, 2), "pair_test.go:");
}

#[test]
fn node_postgres_under_each_runner_behind_npm() {
    for command in ["npm test", "npm run jest", "npm run mocha", "npm run vitest", "npm run vitest -- --pool=threads"] {
        judged(within("node"), command, (1, 2), "pair/");
    }
}

#[test]
fn sqlx_under_cargo_test_and_nextest() {
    for command in ["cargo test --locked", "cargo nextest run --locked"] {
        let check = judged(within("rust"), command, (1, 1), "tests/ingest.rs:");
        assert_eq!(check.list("findings")[0]["test"], "suites::ingest::flawed_count");
    }
    within("rust")
        .run("run --neighbours anyone", &["cargo", "test", "flawed"])
        .exits(1)
        .says("test flawed_count ... FAILED")
        .says("0 passed; 1 failed");
}

#[test]
fn jdbc_and_hikari_under_maven() {
    judged(within("jdbc"), "mvn --offline --batch-mode surefire:test", (1, 2), "suites/IngestTest.java:");
}

#[test]
fn through_pgbouncer_in_transaction_mode() {
    let database = Database::for_suites();
    let (before, (_pooler, url)) = (database.dump(), database.behind_pooler(4));
    let cotenant = Cotenant::default().env("DATABASE_URL", &url);
    judged(cotenant.within(suite("node")), "npm test", (1, 2), "pair/");
    assert_eq!(database.dump(), before);
}

#[test]
fn a_pooler_with_one_connection_shares_no_setting_and_does_not_deadlock() {
    let database = Database::new(NOTES);
    let (_pooler, url) = database.behind_pooler(1);
    let script =
        r#"sql "SELECT FROM notes"; [ "$(sql "SHOW lock_timeout" BEGIN "SELECT FROM notes" COMMIT | head -1)" = 0 ]"#;
    Cotenant::default().env("DATABASE_URL", &url).shell("run", script).exits(0).says("all the connections of a pooler");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn pgx() {
    let database = Database::for_suites();
    let before = database.dump();
    let cotenant = Cotenant::on(&database).within(suite("go"));
    let command = &["go", "test", "./postgres"];
    let check = cotenant.run("check", command).judges_rightly_sparing("owns-table", 6, 10, &["referencedata"]);
    assert_eq!(database.dump(), before);
    // A parent of subtests is in neither total.
    let check = check.says("rehearsal 16 passed");
    assert!(
        check.finding("postgres::TestCountByStatus/flawed")["location"]
            .as_str()
            .unwrap()
            .starts_with("postgres/tenancy_test.go:")
    );
    let run = cotenant.run("run", command).exits(1).says("rehearsal from");
    assert!(run.failed().len() == 6 && run.failed().into_iter().all(is_flawed), "{}", run.output);
}

#[test]
fn clients_that_verify_trust_the_proxy() {
    let server = Postgres::with_tls();
    let database = server.database(&std::fs::read_to_string(suite("schema.sql")).unwrap());
    let url = format!("{}?sslmode=verify-full&sslrootcert={}", database.url(), certificate("ca.pem"));
    for (language, command, flawed, sound) in [("go", "go test ./databasesql", 2, 2), ("node", "npm test", 1, 2)] {
        let command: Vec<_> = command.split(' ').collect();
        Cotenant::default()
            .env("DATABASE_URL", &url)
            .within(suite(language))
            .run("check --scenario writer", &command)
            .judges_rightly_sparing("owns-table", flawed, sound, &["offline"]);
    }
}

#[test]
fn a_saved_rehearsal_spares_each_runner_the_tests_that_are_not_selected() {
    let node = r#"const read = () => require("child_process").execSync('psql "$DATABASE_URL" -c "TABLE orders"');
        require("node:test")("flawed", () => void read());
        require("node:test")("sound", () => void read());"#;
    for (cotenant, command) in [
        (within("go"), "go test ./databasesql"),
        (Cotenant::on(&Database::for_suites()).file("it.test.cjs", node), "node --test"),
    ] {
        let command = Vec::from_iter(command.split(' '));
        let whole = cotenant.run("check --scenario none", &command).exits(0);
        let part = cotenant.run("check --scenario none --only *lawed*", &command).exits(0);
        let flawed = Vec::from_iter(whole.verdicts().into_keys().filter(|test| is_flawed(test)));
        assert_eq!(Vec::from_iter(part.verdicts().into_keys()), flawed);
        let passed = format!("rehearsal {} passed", flawed.len());
        let alone = format!("rehearsal {} passed", flawed[0]);
        assert!(part.output.contains(&passed) || part.output.contains(&alone), "{}", part.output);
    }
}
