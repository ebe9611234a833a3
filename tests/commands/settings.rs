//! How servers are named, and how the suite is led to their proxies.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES};
use cotenant_tests::{Cotenant, Database, PASSWORD, Postgres};

#[test]
fn a_server_is_found_in_the_pg_variables_over_tcp_or_a_socket() {
    let database = Database::new(NOTES);
    for host in ["localhost", &database.server.socket_directory] {
        let cotenant = Cotenant::default().env("PGHOST", host).env("PGPORT", &database.server.port.to_string());
        let cotenant = cotenant.env("PGUSER", "tester").env("PGPASSWORD", PASSWORD).env("PGDATABASE", &database.name);
        cotenant.shell("check", COUNTS_ALL_NOTES).exits(1);
        cotenant.shell("check", &format!("DATABASE_URL=; {COUNTS_ALL_NOTES}")).exits(1);
    }
}

#[test]
fn a_variable_of_another_name_is_named_with_its_flag_and_not_used() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::default().env("PGX_TEST_DATABASE", &database.url());
    let check = cotenant.shell("check", "touch ran").exits(2).says(r#"--postgres "$PGX_TEST_DATABASE""#);
    assert!(!check.output.contains(PASSWORD) && !cotenant.path("ran").exists());
}

#[test]
fn any_variable_that_names_the_server_is_rewritten() {
    let database = Database::new(NOTES);
    let keywords = format!("host=127.0.0.1 port={} dbname={} user=tester", database.server.port, database.name);
    let cotenant = Cotenant::default().file(
        ".env",
        &format!("\u{feff}# ours\r\nexport SHOP_DSN=\"{keywords}\"\r\nDATABASE_URL={}\r\n", database.url()),
    );
    cotenant
        .shell("check --env-file .env", &format!("DATABASE_URL=$SHOP_DSN; {COUNTS_ALL_NOTES}"))
        .exits(1)
        .says("rewrote DATABASE_URL, SHOP_DSN");
}

#[test]
fn each_of_several_servers_gets_a_proxy() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::default().env("OTHER_URL", &database.url());
    let script = format!(r#"sql "SELECT 1"; DATABASE_URL=$OTHER_URL; {COUNTS_ALL_NOTES}"#);
    cotenant.shell(&format!("check --postgres ephemeral --postgres {}", database.url()), &script).exits(1);
}

#[test]
fn flags_win_over_the_config() {
    let cotenant = Cotenant::on(&Database::new(NOTES)).file("cotenant.toml", "scenario = 'none'\nseed = 1");
    assert_eq!(cotenant.shell("check", COUNTS_ALL_NOTES).exits(0).report["seed"], 1);
    assert_eq!(cotenant.shell("check --scenario writer --seed 2", COUNTS_ALL_NOTES).exits(1).report["seed"], 2);
}

#[test]
fn usage_mistakes_are_exit_2() {
    let cotenant = Cotenant::default();
    cotenant.run("check", &["true"]).exits(2).says("--postgres ephemeral");
    cotenant.run("check --postgres ephemeral", &[]).exits(2);
    cotenant.run("check --postgres mysql://localhost", &["true"]).exits(2).says("expected `ephemeral`");
    // The command is missing too, so even a wrong decision would connect to nothing.
    cotenant.run("check --postgres postgres://u@db.invalid/x", &["no-such-runner"]).exits(2).says("--allow-remote");
    cotenant
        .file("cotenant.toml", "\nsead = 1")
        .run("check", &["true"])
        .exits(2)
        .says("line 2: unknown key `sead`; did you mean `seed`?");
}

#[test]
fn a_rule_for_a_misspelt_table_is_pointed_out() {
    let rules = "[[table]]\nname = 'notez'\nshared = false\n[[table]]\nname = 'notes'\npin = true";
    let check = Cotenant::on(&Database::new(NOTES)).file("cotenant.toml", rules).shell("check", COUNTS_ALL_NOTES);
    assert_eq!(check.says("named notez matches no table").output.matches("matches no table").count(), 1);
}

#[test]
fn a_service_wins_over_the_pg_variables() {
    let other = Postgres::start();
    let (precious, tested) = (other.database(NOTES), Database::new(NOTES));
    precious.sql("INSERT INTO notes (author_id) VALUES ('precious')");
    let service = format!(
        "[test]\nhostaddr=127.0.0.1\nport={}\nuser=tester\npassword={PASSWORD}\ndbname={}\n",
        tested.server.port, tested.name
    );
    let script = format!(r#"sql "TRUNCATE notes"; {COUNTS_ALL_NOTES}"#);
    for (name, value, prelude) in [
        ("DATABASE_URL", "postgresql:///?service=test", ""),
        ("DATABASE_URL", "service=test", ""),
        ("PGSERVICE", "test", "DATABASE_URL=;"),
    ] {
        let cotenant = Cotenant::default().file("services", &service).env("PGSERVICEFILE", "services").env(name, value);
        let cotenant = cotenant.env("PGHOST", "127.0.0.1").env("PGPORT", &other.port.to_string());
        let cotenant = cotenant.env("PGUSER", "tester").env("PGPASSWORD", PASSWORD).env("PGDATABASE", &precious.name);
        cotenant.shell("check --scenario writer", &format!("{prelude} {script}")).exits(1);
        assert_eq!(precious.sql("SELECT author_id FROM notes"), "precious");
    }
    let unknown = Cotenant::default().env("DATABASE_URL", "service=none");
    unknown.run("check", &["true"]).exits(2).says("no service file defines the service `none`");
}

#[test]
fn a_frameworks_variables_are_used_where_the_standard_ones_name_no_server() {
    let database = Database::new(NOTES);
    let with_parts = || {
        let cotenant =
            Cotenant::default().env("DB_HOST", "localhost").env("DB_PORT", &database.server.port.to_string());
        cotenant.env("DB_USER", "tester").env("DB_PASSWORD", PASSWORD).env("DB_NAME", &database.name)
    };
    let script = "PGPASSWORD=$DB_PASSWORD psql -X -h $DB_HOST -p $DB_PORT -U $DB_USER -d $DB_NAME -c SELECT";
    with_parts().shell("check --scenario none", script).exits(0).says("rewrote DB_HOST, DB_PORT");
    let ambiguous = with_parts().env("TEST_DATABASE_URL", "postgres://localhost:1/x");
    ambiguous.shell("check", script).exits(2).says("TEST_DATABASE_URL (localhost:1), DB_HOST").says("--postgres");
    let standard = ambiguous.env("DATABASE_URL", &database.url()).env("SPRING_KAFKA_BOOTSTRAP_SERVERS", "localhost:1");
    standard.shell("check --scenario none", script).exits(0).says("left out");
}

#[test]
fn the_accepted_file_lies_beside_the_config_unless_one_is_here_already() {
    let cotenant = Cotenant::on(&Database::new(NOTES)).file("conf/c.toml", "scenario = 'writer'");
    cotenant.shell("check --config conf/c.toml --accept", COUNTS_ALL_NOTES).exits(0);
    std::fs::rename(cotenant.path("conf/cotenant.accepted.toml"), cotenant.path("cotenant.accepted.toml")).unwrap();
    cotenant.shell("check --config conf/c.toml", COUNTS_ALL_NOTES).exits(0);
}

#[test]
fn a_throwaway_server_is_reached_by_a_url_that_asks_for_direct_tls() {
    let url = "postgres://me:secret@db.invalid/app?sslmode=require&sslnegotiation=direct";
    let cotenant = Cotenant::default()
        .env("DATABASE_URL", url)
        .file("cotenant.toml", r#"setup = 'psql "$DATABASE_URL" -Xc SELECT'"#);
    cotenant.shell("check --postgres ephemeral --scenario none", "sql SELECT").exits(0);
}

#[test]
fn a_parameter_past_the_limit_is_noted() {
    let script = "import os, psycopg; psycopg.connect(os.environ['DATABASE_URL']).execute('SELECT length(%s)', ['x' * 50_000_000])";
    Cotenant::on(&Database::new(""))
        .run("check --scenario none", &["python3", "-c", script])
        .exits(0)
        .says("over 8 MiB");
}

#[test]
fn a_database_that_was_only_guessed_is_not_handed_to_the_suite() {
    let database = Database::new("");
    let (port, password) = (database.server.port.to_string(), PASSWORD);
    let cotenant = Cotenant::default().env("DB_HOST", "127.0.0.1").env("DB_PORT", &port).env("DB_USER", "tester");
    let cotenant = cotenant.env("DB_PASSWORD", password).env("DB_NAME", &database.name);
    let script = r#"[ -z "$DATABASE_URL$PGDATABASE" ] &&
        psql "host=$DB_HOST port=$DB_PORT user=tester password=$DB_PASSWORD dbname=$DB_NAME" -c 'SELECT 1'"#;
    cotenant.run("run --scenario none", &["sh", "-c", script]).exits(0);
}
