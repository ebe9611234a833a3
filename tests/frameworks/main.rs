//! The suites that applications have: their frameworks, their runners, and the servers that they start.

mod packages;
mod recipes;
mod runners;
mod started;

use cotenant_tests::{Cotenant, Database, Finished, PASSWORD, is_flawed, suite};

/// In a copy of the suite, since its runner writes beside it.
fn in_a_copy_of(directory: &str, cotenant: Cotenant) -> Cotenant {
    cotenant.directly(&["cp", "-R", suite(directory).join(".").to_str().unwrap(), "."]);
    cotenant
}

/// With nothing but Spring's own variables.
fn spring_on(database: &Database<'_>) -> Cotenant {
    let url = format!("jdbc:postgresql://localhost:{}/{}", database.server.port, database.name);
    let cotenant = Cotenant::default().within(suite("spring")).env("SPRING_DATASOURCE_URL", &url);
    let prefix = cotenant.prefix();
    cotenant
        .env("SPRING_DATASOURCE_USERNAME", "tester")
        .env("SPRING_DATASOURCE_PASSWORD", PASSWORD)
        .env("PREFIX", &prefix)
}

/// The command for one class of the Spring suite.
fn launch(class: &str) -> [&str; 7] {
    let path = "target/classes:target/test-classes:target/dependency/*";
    ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", path, "shop.Launch", class]
}

/// The flawed count and the flawed sleep are caught, each at its line, and no other test is.
#[track_caller]
fn judges_the_pair_and_the_sleep(check: Finished) -> Finished {
    let mut kinds = vec![];
    for (test, verdict) in check.verdicts() {
        let is_spared = test.contains("offline") || test.contains("private");
        let expected = if is_flawed(test) {
            "caught"
        } else if is_spared {
            "not-exercised"
        } else {
            "survived"
        };
        let verdict = if is_spared { check.verdict_without_delays(test) } else { verdict };
        assert_eq!(verdict, expected, "{test}:\n{}", check.output);
        if is_flawed(test) {
            let finding = check.finding(test);
            assert!(finding["line"].is_u64() && finding["sleep"].is_object() == test.contains("sleep"), "{finding}");
            kinds.push(finding["kind"].as_str().unwrap());
        }
    }
    kinds.sort();
    assert!(kinds == ["owns-table", "sleep"] && check.verdicts().len() >= 4, "{}", check.output);
    check.exits(1)
}
