//! TLS on both legs.

use std::sync::LazyLock;

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, COUNTS_OWN_NOTES, NOTES};
use cotenant_tests::{Cotenant, Database, PASSWORD, Postgres, certificate};

fn database(schema: &str) -> Database<'static> {
    static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::with_tls);
    SHARED.database(schema)
}

fn with(database: &Database<'_>, query: &str) -> Cotenant {
    Cotenant::default().env("DATABASE_URL", &format!("{}?{query}", database.url()))
}

fn verified() -> String {
    format!("sslmode=verify-full&sslrootcert={}", certificate("ca.pem"))
}

#[track_caller]
fn judges_the_pair(cotenant: &Cotenant, options: &str) {
    let line = format!("check --scenario writer {options}");
    cotenant.shell(&line, COUNTS_ALL_NOTES).exits(1).says("assumes it owns public.notes").says("(TLS)");
    cotenant.shell(&line, COUNTS_OWN_NOTES).exits(0);
}

#[test]
fn the_pair_is_judged_under_each_sslmode() {
    let database = database(NOTES);
    for query in
        ["sslmode=allow", "sslmode=prefer", "sslmode=require", &format!("{}&channel_binding=require", verified())]
    {
        judges_the_pair(&with(&database, query), "");
    }
    let by_variables =
        Cotenant::on(&database).env("PGSSLMODE", "verify-ca").env("PGSSLROOTCERT", &certificate("ca.pem"));
    judges_the_pair(&by_variables, "");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_wrong_certificate_is_refused_with_its_cause() {
    let secure = database("");
    let stranger = format!("sslmode=verify-full&sslrootcert={}", certificate("stranger.pem"));
    with(&secure, &stranger).run("check", &["true"]).exits(3).says("no authority in").says("stranger.pem signed it");
    let elsewhere = format!("{}&host=db.invalid&hostaddr=127.0.0.1", verified());
    with(&secure, &elsewhere).run("check", &["true"]).exits(3).says("it does not name db.invalid");
    with(&secure, "sslmode=verify-ca&sslrootcert=none.pem")
        .run("check", &["true"])
        .exits(2)
        .says("cannot read none.pem");
    with(&secure, "sslmode=disable").run("check", &["true"]).exits(3).says("no pg_hba.conf entry");
    with(&Database::new(""), "sslmode=require").run("check", &["true"]).exits(3).says("it does not offer TLS");
}

#[test]
fn only_a_client_that_holds_the_certificate_is_known_by_it() {
    let database = database(&format!("{NOTES}; CREATE ROLE certified LOGIN SUPERUSER"));
    let identity = format!("user=certified&sslcert={}&sslkey={}", certificate("client.pem"), certificate("client.key"));
    let cotenant = with(&database, &format!("{}&{identity}", verified()));
    judges_the_pair(&cotenant, "");
    let without = r#"sql SELECT; ! PGSSLCERT=none PGSSLKEY=none psql -Xc SELECT"#;
    cotenant.shell("run --scenario none", without).exits(0).says("requires a valid client certificate");
}

#[test]
fn channel_binding_passes_through_with_the_servers_own_certificate_and_is_explained_without() {
    let cotenant = with(&database(""), "sslmode=require").env("PGPASSWORD", PASSWORD);
    let script = r#"PGCHANNELBINDING=require psql -Xc SELECT"#;
    cotenant.shell("run --scenario none", script).exits(1).says("--tls-cert");
    let own =
        format!("run --scenario none --tls-cert {} --tls-key {}", certificate("server.pem"), certificate("server.key"));
    cotenant.shell(&own, script).exits(0);
}
