//! SASL over TLS, on both legs.

use cotenant_tests::fixtures::python_on_kafka;
use cotenant_tests::{Cotenant, Kafka, certificate, installed};

pub fn sasl_ssl(authority: &str, password: &str) -> Cotenant {
    let properties = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=tester\nsasl.password={password}\nssl.ca.location={}\n",
        certificate(authority)
    );
    let login = r#"{"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-256", "sasl.username": "tester", "sasl.password": "sesame"}"#;
    python_on_kafka()
        .env("KAFKA_BROKERS", &Kafka::shared().tls_brokers)
        .env("LOGIN", login)
        .file("client.properties", &properties)
}

pub fn configured(cotenant: &Cotenant, subcommand: &str) -> String {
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
    let (jars, source) = (installed("kafka/libs/*"), cotenant.path("Client.java").display().to_string());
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
    let plain = python_on_kafka().env("KAFKA_SASL_USERNAME", "tester").env("KAFKA_SASL_PASSWORD", "sesame");
    plain.run(&format!("doctor --kafka SASL_PLAINTEXT://{}", Kafka::shared().sasl_brokers), &[]).exits(0);
}
