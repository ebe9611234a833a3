//! TLS on both legs.

use std::sync::LazyLock;

use cotenant_tests::{Cotenant, Database, Kafka, PASSWORD, Postgres, certificate, suite};

use crate::flood::python;
use crate::{COUNTS_ALL_NOTES, COUNTS_OWN_NOTES, NOTES};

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
fn clients_that_verify_trust_the_proxy() {
    let database = database(&std::fs::read_to_string(suite("schema.sql")).unwrap());
    for (language, command, flawed, sound) in [("go", "go test ./databasesql", 2, 2), ("node", "npm test", 1, 2)] {
        let command: Vec<_> = command.split(' ').collect();
        with(&database, &verified()).within(suite(language)).run("check --scenario writer", &command).judges_rightly(
            "owns-table",
            flawed,
            sound,
        );
    }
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

fn sasl_ssl(authority: &str, password: &str) -> Cotenant {
    let properties = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=tester\nsasl.password={password}\nssl.ca.location={}\n",
        certificate(authority)
    );
    let login = r#"{"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-256", "sasl.username": "tester", "sasl.password": "sesame"}"#;
    python()
        .env("KAFKA_BROKERS", &Kafka::shared().tls_brokers)
        .env("LOGIN", login)
        .file("client.properties", &properties)
}

fn configured(cotenant: &Cotenant, subcommand: &str) -> String {
    format!("{subcommand} --kafka-config {}", cotenant.path("client.properties").display())
}

#[test]
fn the_pair_is_judged_over_sasl_ssl() {
    let cotenant = sasl_ssl("ca.pem", "sesame").env("CA_FILE", &certificate("ca.pem"));
    let command = ["pytest", "test_topics.py", "-k", "first or seek"];
    cotenant
        .run(&configured(&cotenant, "check --scenario flood"), &command)
        .says("(SASL_SSL)")
        .says("CA_FILE")
        .judges_rightly("owns-topic", 1, 1);
}

#[test]
fn java_trusts_the_proxy() {
    let cotenant = sasl_ssl("ca.pem", "sesame");
    let client = r#"class Client { public static void main(String[] none) throws Exception {
        var settings = java.util.Map.<String, Object>of("bootstrap.servers", System.getenv("KAFKA_BROKERS"),
            "security.protocol", "SASL_SSL", "sasl.mechanism", "SCRAM-SHA-256", "sasl.jaas.config",
            "org.apache.kafka.common.security.scram.ScramLoginModule required username=tester password=sesame;");
        try (var admin = org.apache.kafka.clients.admin.Admin.create(settings)) { admin.listTopics().names().get(); }
    } }"#;
    let cotenant = cotenant.file("Client.java", client);
    let (jars, source) =
        (cotenant_tests::installed("kafka/libs/*"), cotenant.path("Client.java").display().to_string());
    cotenant
        .run(&configured(&cotenant, "run --scenario none"), &["java", "-XX:TieredStopAtLevel=1", "-cp", &jars, &source])
        .exits(0);
}

#[test]
fn kafka_with_a_wrong_certificate_or_password_is_refused_with_the_cause() {
    for (cotenant, cause) in [
        (sasl_ssl("stranger.pem", "sesame"), "stranger.pem signed it"),
        (sasl_ssl("ca.pem", "hunter2"), "tester cannot log in"),
    ] {
        let check = cotenant.run(&configured(&cotenant, "check"), &["true"]).exits(3).says(cause);
        assert!(!check.output.contains("hunter2"));
    }
    sasl_ssl("ca.pem", "").run("check", &["true"]).exits(3).says("the broker wants TLS");
    let plain = python().env("KAFKA_SASL_USERNAME", "tester").env("KAFKA_SASL_PASSWORD", "sesame");
    plain.run(&format!("doctor --kafka SASL_PLAINTEXT://{}", Kafka::shared().sasl_brokers), &[]).exits(0);
}
