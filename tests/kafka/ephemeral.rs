//! Throwaway brokers, and the demo that uses one.

use cotenant_tests::{Cotenant, installed};

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let cotenant =
        Cotenant::default().env("DATABASE_URL", "postgres://u@127.0.0.1:1/x").file("cotenant.toml", "not = 'valid'");
    let demo = cotenant
        .run("demo", &[])
        .exits(0)
        .says("CAUGHT  counts_the_whole_table  assumes it owns public.batch_lines")
        .says("CAUGHT  drains_until_idle  assumes it owns topic orders.dlq")
        .says("never went idle")
        .says("CAUGHT  sleeps_then_reads");
    assert!(!demo.output.contains("WARNED"), "{}", demo.output);
    assert!(!demo.output.contains("Changed"), "{}", demo.output);
    assert_eq!(std::fs::read_dir(cotenant.scratch.path()).unwrap().count(), 1);
}

#[test]
fn an_installed_kafka_is_used_and_leaves_nothing() {
    let cotenant = Cotenant::default()
        .env("KAFKA_HOME", &installed("kafka"))
        .env("KAFKA_BROKERS", "127.0.0.1:1")
        .env("COTENANT_CACHE_DIR", "cache");
    let temporary = cotenant.path("tmp");
    std::fs::create_dir(&temporary).unwrap();
    let script = "import os, confluent_kafka as k; k.Producer({'bootstrap.servers': os.environ['KAFKA_BROKERS']}).list_topics(timeout=60)";
    let cotenant = cotenant.env("TMPDIR", temporary.to_str().unwrap());
    let output = cotenant.run("run --kafka ephemeral --scenario none", &["python3", "-c", script]).exits(0).output;
    let broker = output.split_whitespace().find(|word| word.starts_with("127.0.0.1:")).unwrap();
    assert!(std::net::TcpStream::connect(broker).is_err() && !cotenant.path("cache").exists());
    assert_eq!(std::fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn without_java_it_says_what_is_missing() {
    Cotenant::default()
        .env("PATH", "/nowhere")
        .env("JAVA_HOME", "")
        .run("check --kafka ephemeral", &["/bin/sh"])
        .exits(3)
        .says("no `java` on PATH");
}
