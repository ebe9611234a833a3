//! Each way in which a check can end, with its exit code.

use std::time::{Duration, Instant};

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, COUNTS_OWN_NOTES, NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, PASSWORD, free_port, output_of, tool};

#[test]
fn a_plain_command_is_one_test() {
    let cotenant = Cotenant::on(&Database::new(NOTES));
    let clean = cotenant.shell("check --scenario writer", COUNTS_OWN_NOTES).exits(0);
    assert_eq!((&clean.report["verdict"], clean.list("runs").len()), (&"clean".into(), 2));
    assert_eq!(clean.verdicts().into_values().collect::<Vec<_>>(), ["survived"]);

    let caught = cotenant
        .shell("check --seed 7", COUNTS_ALL_NOTES)
        .exits(1)
        .says("assumes it owns public.notes")
        .says("3/3 trials");
    assert_eq!(
        (&caught.report["schema"], &caught.report["seed"], &caught.report["verdict"]),
        (&1.into(), &7.into(), &"findings".into())
    );
    assert_eq!(caught.verdicts().into_values().collect::<Vec<_>>(), ["caught"]);
}

#[test]
fn what_is_wrong_with_the_environment_is_named_before_any_test_starts() {
    let database = Database::new(NOTES);
    let touch = ["touch", "started"];
    for (url, command, cause) in [
        (format!("postgres://tester@127.0.0.1:{}/x", free_port()), &touch, "Connection refused"),
        (database.url().replace("tr0ub4dor", "wr0ng"), &touch, "password authentication failed"),
        (database.url().replace(":tr0ub4dor%403", ""), &touch, "password missing"),
        (database.url() + "_absent", &touch, "does not exist"),
        (database.url(), &["no-such-runner", "test"], "command not found"),
    ] {
        let (cotenant, started) = (Cotenant::default().env("DATABASE_URL", &url), Instant::now());
        let check = cotenant.run("check", command).exits(3).says(cause);
        assert!(started.elapsed() < Duration::from_secs(60) && !cotenant.path("started").exists());
        assert_eq!(check.report["verdict"], "blocked");
        assert!(!check.output.contains("wr0ng"));
    }
}

#[test]
fn a_server_that_never_answers_blocks_the_check() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    Cotenant::default()
        .run(&format!("check --postgres postgres://u@{}/x", silent.local_addr().unwrap()), &["true"])
        .exits(3)
        .says("no answer");
}

#[test]
fn a_run_that_proves_nothing_is_inconclusive() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::on(&database);
    for subcommand in ["check", "run", "check --scenario none", "run --scenario none"] {
        cotenant.run(subcommand, &["true"]).exits(4).says("Nothing reached the proxy").says("Try this");
    }
    cotenant
        .run("check", &["psql", &database.url(), "-c", "SELECT * FROM notes"])
        .exits(4)
        .says("Nothing reached the proxy");
    for subcommand in ["check", "run"] {
        cotenant.shell(subcommand, r#"sql "SELECT 1""#).exits(4).says("Nothing was injected");
        cotenant.shell(&format!("{subcommand} --scenario none"), r#"sql "SELECT 1""#).exits(0);
    }
}

#[test]
fn a_suite_that_is_red_by_itself_is_never_green_and_never_a_finding() {
    let cotenant = Cotenant::on(&Database::new(NOTES));
    let check = cotenant.shell("check", r#"sql "SELECT * FROM notes"; echo broken; false"#).exits(4).says("| broken");
    assert_eq!(
        (check.verdicts().into_values().collect::<Vec<_>>(), check.list("findings").len()),
        (vec!["already-failing"], 0)
    );
    // It passes only because of the neighbour.
    for _ in 0..2 {
        cotenant
            .shell("run", r#"[ "$(sql "SELECT count(*) FROM notes")" = 1 ]"#)
            .exits(4)
            .says("fails without a neighbour");
    }
}

#[test]
fn a_failure_that_does_not_repeat_is_unstable() {
    let script = format!("{COUNTS_OWN_NOTES}; echo >>runs; [ $(wc -l <runs) != 2 ]");
    let check = Cotenant::on(&Database::new(NOTES))
        .shell("check --scenario writer", &script)
        .exits(0)
        .says("failed 1 of 2 trials");
    assert_eq!(check.verdicts().into_values().collect::<Vec<_>>(), ["unstable"]);
}

#[test]
fn leftovers_are_caught_unless_reset_clears_them_before_each_pass() {
    let script = r#"echo suite >>order; sql "INSERT INTO notes (author_id) VALUES ('me')"
        [ "$(sql "SELECT count(*) FROM notes WHERE author_id = 'me'")" = 1 ]"#;
    let check = Cotenant::on(&Database::new(NOTES)).shell("check", script).exits(1);
    assert_eq!(
        (&check.finding("")["kind"], &check.finding("")["resource"]),
        (&"leftovers".into(), &"table:public.notes".into())
    );

    let cotenant = Cotenant::on(&Database::new(NOTES))
        .file("cotenant.toml", r#"reset = 'echo reset >>order; psql "$DATABASE_URL" -c "TRUNCATE notes"'"#);
    cotenant.shell("check --scenario writer", script).exits(0);
    assert_eq!(std::fs::read_to_string(cotenant.path("order")).unwrap(), "reset\nsuite\n".repeat(2));
    cotenant.shell("check --reset false", script).exits(3).says("--reset command failed");
}

#[test]
fn no_password_is_shown_or_stored() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::default();
    let script = format!(
        r#"env; echo "$PGPASSWORD" >&2; sql "SELECT '$PGPASSWORD' FROM notes"; : {}; echo "$DATABASE_URL"; {COUNTS_ALL_NOTES}"#,
        database.url()
    );
    for subcommand in ["check", "run"] {
        let output = cotenant.shell(&format!("{subcommand} --postgres {}", database.url()), &script).exits(1).output;
        let stored = output_of(tool("grep").args(["-r", ""]).arg(cotenant.path("cotenant.out")));
        assert!(stored.contains("PGPASSWORD=***"));
        assert!(!(output + &stored).contains(&PASSWORD[..8]));
    }
}

#[test]
fn a_clean_suite_costs_the_rehearsal_and_one_run() {
    let check = pytest("def test_it(): assert count() >= 0\n").run("check", &["pytest"]).exits(0);
    assert_eq!(
        check.list("runs").iter().map(|run| run["label"].as_str().unwrap()).collect::<Vec<_>>(),
        ["rehearsal", "writer"]
    );
}

#[test]
fn a_replay_injects_no_more_than_it_takes() {
    let tests = r#"
def test_one_read(): sql("SELECT FROM notes WHERE id = 0"); assert sql("SELECT count(*) FROM notes WHERE body IS DISTINCT FROM 'x'").fetchone() == (0,)
def test_two_reads(): sql("SELECT FROM notes WHERE id = 0"); assert count() < 2
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run("check", &["pytest"]).exits(1);
    let replay = |test| {
        cotenant
            .run(&format!("replay {}", check.finding(test)["id"].as_str().unwrap()), &[])
            .exits(1)
            .says("1 deselected")
    };
    assert_eq!(replay("test_one_read").says("failed, 1 injection in").output.matches("trying").count(), 1);
    assert_eq!(replay("test_two_reads").says("failed, 2 injections in").output.matches("trying").count(), 2);
}

#[test]
fn the_debug_log_names_each_rule_and_no_password() {
    let tests = "def test_flawed(): assert count() == 0, os.environ['DATABASE_URL']\n\
        def test_other(): sql('SELECT FROM pg_class'); sql('SELECT FROM countries')\n";
    let schema = format!("{NOTES}; CREATE TABLE countries AS SELECT 'NZ' AS code");
    let cotenant = pytest_on(&Database::new(&schema), tests);
    cotenant.run("check --scenario writer", &["pytest"]).exits(1);
    let log = cotenant.read("cotenant.out/debug.log");
    let has_line = |words: &[&str]| log.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(has_line(&["spared", "public.countries", "rule="]), "{log}");
    assert!(has_line(&["judged", "test_flawed", "Caught", "rule="]), "{log}");
    assert!(!log.contains("tr0ub4dor"), "{log}");

    let cotenant = cotenant.env("COTENANT_LOG", "off");
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    assert!(!cotenant.path("cotenant.out/debug.log").exists());
    cotenant.env("COTENANT_LOG", "loud").run("check", &["pytest"]).exits(2).says("COTENANT_LOG must be one of");
}
