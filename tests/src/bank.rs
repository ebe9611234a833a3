//! One application with races and their fixes, as five data-access libraries write it.

use std::collections::BTreeMap;

use crate::{Cotenant, Database, Finished, PASSWORD, is_flawed, suite};

pub const SCHEMA: &str = include_str!("../suites/bank/schema.sql");

pub struct Bank {
    pub name: &'static str,
    directory: &'static str,
    pub command: &'static [&'static str],
    /// Where its plain deposit writes.
    deposit: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Commits,
    RollsBack,
}

pub const DJANGO: Bank = Bank {
    name: "django",
    directory: "bank/django",
    command: &["python3", "manage.py", "test", "--noinput"],
    deposit: "bank/services.py:10",
};
pub const SQLALCHEMY: Bank =
    Bank { name: "sqlalchemy", directory: "bank/sqlalchemy", command: &["pytest"], deposit: "bank.py:42" };
pub const DRIZZLE: Bank = Bank {
    name: "drizzle",
    directory: "node",
    command: &["node_modules/.bin/vitest", "run", "bank/"],
    deposit: "bank/bank.js:13",
};
pub const JPA: Bank = Bank {
    name: "jpa",
    directory: "spring",
    command: &[
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        "target/classes:target/test-classes:target/dependency/*",
        "shop.Launch",
        "bank.BankIT",
    ],
    deposit: "bank/Bank.java:54",
};
pub const PGX: Bank =
    Bank { name: "pgx", directory: "go", command: &["go", "test", "./bank"], deposit: "bank/bank.go:37" };
pub const ALL: [Bank; 5] = [DJANGO, SQLALCHEMY, DRIZZLE, JPA, PGX];

impl Bank {
    pub fn on(&self, database: &Database<'_>, ending: Ending) -> Cotenant {
        let url = format!("jdbc:postgresql://localhost:{}/{}", database.server.port, database.name);
        let cotenant = Cotenant::on(database).within(suite(self.directory)).env("SPRING_DATASOURCE_URL", &url);
        let cotenant = cotenant.env("SPRING_DATASOURCE_USERNAME", "tester").env("SPRING_DATASOURCE_PASSWORD", PASSWORD);
        if ending == Ending::RollsBack { cotenant.env("ROLLS_BACK", "1") } else { cotenant }
    }

    /// A transaction that a test rolls back is never retried.
    pub fn check(&self, cotenant: &Cotenant, ending: Ending) -> Finished {
        let scenarios = if ending == Ending::Commits { "race,retry" } else { "race" };
        cotenant.run(&format!("check --scenario {scenarios}"), self.command)
    }

    /// Each flawed test has a finding of its kind, and each sound one was tried and has none.
    pub fn mistakes(&self, check: &Finished, ending: Ending) -> Vec<String> {
        let kind_of = |test: &str| match test.to_lowercase() {
            test if test.contains("serializable") || test.contains("retry") => "no-retry",
            test if test.contains("deposit") || test.contains("label") => "lost-update",
            _ => "check-then-insert",
        };
        let races = check.list("findings").iter().filter(|finding| finding["kind"] != "leak");
        let races: BTreeMap<_, _> = races.map(|finding| (finding["test"].as_str().unwrap(), finding)).collect();
        let mut tests = check.verdicts();
        tests.retain(|test, _| ending == Ending::Commits || kind_of(test) != "no-retry");
        let is_right = |(test, verdict): &(&str, &str)| match races.get(test) {
            Some(race) => {
                let place = Some(self.deposit).filter(|_| test.to_lowercase().contains("deposit"));
                is_flawed(test) && race["kind"] == kind_of(test) && place.is_none_or(|it| race["location"] == it)
            }
            None => !is_flawed(test) && *verdict == "survived",
        };
        let too_few = (tests.len() < 10).then(|| format!("only {} tests", tests.len()));
        tests.into_iter().filter(|it| !is_right(it)).map(|(test, is)| format!("{test}: {is}")).chain(too_few).collect()
    }
}
