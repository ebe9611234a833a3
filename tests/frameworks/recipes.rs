//! Each recipe of the manual, as it is written there.

use cotenant_tests::{Cotenant, Database, Finished, PASSWORD, free_port, suite};

use crate::{in_a_copy_of, judges_the_pair_and_the_sleep, spring_on};

/// `options` only narrow the check, to keep it short.
fn follow(heading: &str, cotenant: &Cotenant, options: &str) -> Finished {
    let manual = std::fs::read_to_string(suite("../../docs/connecting.md")).unwrap();
    let recipe = manual.split(&format!("## {heading}\n\n```sh\ncotenant ")).nth(1).unwrap().lines().next().unwrap();
    let (line, command) = recipe.split_once(" -- ").unwrap();
    cotenant.run(&format!("{line} {options}"), &Vec::from_iter(command.split(' ')))
}

#[test]
fn django() {
    let cotenant = Cotenant::on(&Database::new("")).within(suite("django"));
    let check = judges_the_pair_and_the_sleep(follow("Django", &cotenant, "--neighbours anyone"));
    assert_eq!(check.finding("Background::test_flawed_sleep")["sleep"]["location"], "ingest/tests.py:34");
}

#[test]
fn fastapi() {
    let Database { server, name } = Database::for_suites();
    let file = format!(
        "# Postgres\r\nPOSTGRES_SERVER=localhost\r\nPOSTGRES_PORT={}\r\nPOSTGRES_DB={name}\r\n\
         POSTGRES_USER=tester\r\nPOSTGRES_PASSWORD={PASSWORD}\r\nPROJECT_NAME=Ann's shop\r\n",
        server.port
    );
    let cotenant = in_a_copy_of("fastapi", Cotenant::default()).file(".env", &file);
    follow("FastAPI", &cotenant, "").judges_rightly("owns-table", 1, 1);
}

/// Maven makes each run slow, so `started` has the neighbour meet the same tests.
#[cfg(target_os = "linux")]
#[test]
fn spring_boot() {
    let cotenant = spring_on(&Database::for_suites()).env("MAVEN_ARGS", "--offline");
    let check = follow("Spring Boot", &cotenant, "--scenario none").exits(0).says("3 of 3 tests reached kafka");
    assert_eq!(check.says("3 of 3 tests reached postgres").report["servers"][1]["address"], "started by the suite");
}

#[test]
fn rails() {
    let cotenant = in_a_copy_of("ruby", Cotenant::on(&Database::for_suites()));
    let check = judges_the_pair_and_the_sleep(follow("Rails", &cotenant, "--neighbours anyone"));
    assert_eq!(check.finding("IngestTest::test_flawed_count")["location"], "test/orders_test.rb:13");
}

#[test]
fn drizzle() {
    let cotenant = Cotenant::default().env("TEST_DATABASE_URL", &Database::for_suites().url());
    follow("Drizzle or Prisma", &cotenant.within(suite("node/drizzle")), "").judges_rightly("owns-table", 1, 1);
}

pub fn in_a_browser(spec: &str) -> Cotenant {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("node/browser")).env("SPEC", spec);
    let results = cotenant.path("results").display().to_string();
    cotenant.env("PORT", &free_port().to_string()).env("RESULTS", &results)
}

#[test]
fn playwright() {
    let check = judges_the_pair_and_the_sleep(follow("Playwright", &in_a_browser("orders"), "--scenario writer,slow"));
    assert_eq!(check.finding("ingest/flawed count")["trigger_is_own"], true);
}

#[test]
fn go() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("go/databasesql"));
    follow("Go", &cotenant, "--scenario writer").judges_rightly("owns-table", 2, 2);
}
