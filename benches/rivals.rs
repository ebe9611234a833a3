//! What cotenant finds in tests/suites, beside the usual ways of shaking out a flake.
//!
//! `cargo bench --bench rivals [-- METHOD...]`. A rival has caught a test if it ever fails. Each method gets new
//! databases and topics. `AT_ONCE` suites run at a time, and a method's time is the sum of its suites' times.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Instant;

use cotenant_benches::peers::{self, Peer};
use cotenant_benches::{is_wanted, setting};
use cotenant_tests::{Cotenant, Database, Kafka, free_port, is_flawed, suite, with_every_core_busy};

const DEFAULT: &str = "writer,flood,slow,late-join";
/// A directory, a command, and the scenarios that its flaws are for.
const SUITES: [(&str, &str, &str); 20] = [
    ("python", "pytest test_sleeps.py", DEFAULT),
    ("go", "go test ./sleeps", DEFAULT),
    ("node", "node --test sleeps.test.js", DEFAULT),
    ("python", "pytest test_more_waits.py -k offset", DEFAULT),
    ("python", "pytest test_topics.py", DEFAULT),
    ("go", "go test ./kafka -run TestFranz", DEFAULT),
    ("node", "node --test topics.test.js", DEFAULT),
    ("java", "mvn --offline --quiet surefire:test -Dtest=TopicsTest", DEFAULT),
    ("python", "pytest test_tenancy.py test_clients.py", DEFAULT),
    ("python", "pytest test_reads.py test_field.py", DEFAULT),
    ("python", "pytest test_traps.py", DEFAULT),
    ("python", "pytest test_leftovers.py", DEFAULT),
    ("go", "go test -p 1 ./postgres ./databasesql", DEFAULT),
    ("node", "npm test", DEFAULT),
    ("jdbc", "mvn --offline --quiet surefire:test", DEFAULT),
    ("rust", "cargo test --locked -- --test-threads=1", DEFAULT),
    ("django", "pytest --reuse-db", DEFAULT),
    ("python", "pytest test_order.py test_partitions.py", "shuffle"),
    ("python", "pytest test_history.py", "history"),
    ("python", "pytest test_twin.py", "twin"),
];
const RERUNS: usize = 20;
const LATENCY_MS: u32 = 100;

/// By test, whether it was caught.
type Catches = BTreeMap<String, bool>;

/// One suite, on a database of its own.
struct Subject {
    place: Cotenant,
    database: Database<'static>,
    command: Vec<&'static str>,
    scenarios: &'static str,
}

fn main() {
    peers::install();
    println!("| Method | Flawed tests caught | Sound tests failed | Seconds |\n|---|---|---|---|");
    measure("cotenant check", Kafka::shared, |subject| {
        let check = subject.place.run(&format!("check --scenario {}", subject.scenarios), &subject.command);
        check.verdicts().into_iter().map(|(test, verdict)| (test.into(), verdict == "caught")).collect()
    });
    measure("One plain run", Kafka::shared, |subject| subject.past_the_proxy(&subject.database.url(), 1));
    measure("A background writer", Kafka::shared, |subject| {
        let mut writer = subject.place.beside(&["python3", suite("python/background_writer.py").to_str().unwrap()]);
        let mut writer = writer.stdin(Stdio::piped()).spawn().unwrap();
        let catches = subject.past_the_proxy(&subject.database.url(), 1);
        writer.wait().map(|_| catches).unwrap()
    });
    if is_wanted("CPU stress") {
        with_every_core_busy(|| {
            measure("CPU stress", Kafka::shared, |subject| subject.past_the_proxy(&subject.database.url(), 1))
        });
    }
    if is_wanted("Toxiproxy latency") {
        let (port, server) = (free_port(), Database::new("").server.port);
        let [to_kafka, to_postgres] = [port, server].map(Peer::toxiproxy);
        let kafka = Kafka::behind(port, to_kafka.port);
        [&to_kafka, &to_postgres].iter().for_each(|peer| peer.add_latency(LATENCY_MS));
        let slowed = |subject: &Subject| {
            subject.database.url().replace(&format!(":{server}/"), &format!(":{}/", to_postgres.port))
        };
        measure("Toxiproxy latency", || &kafka, |subject| subject.past_the_proxy(&slowed(subject), 1));
    }
    measure("20 plain reruns", Kafka::shared, |subject| subject.past_the_proxy(&subject.database.url(), RERUNS));
}

impl Subject {
    /// cotenant only reads the results here: the command is handed the addresses behind its back.
    fn past_the_proxy(&self, url: &str, runs: usize) -> Catches {
        let port = url.rsplit([':', '/']).nth(1).unwrap();
        let brokers = self.place.directly(&["printenv", "KAFKA_BROKERS"]);
        let direct =
            ["env".into(), format!("DATABASE_URL={url}"), format!("PGPORT={port}"), format!("KAFKA_BROKERS={brokers}")];
        let command: Vec<_> = direct.iter().map(String::as_str).chain(self.command.iter().copied()).collect();
        let mut catches = Catches::new();
        for _ in 0..runs {
            let run = self.place.run("run --scenario none --timeout 5m", &command).says(" 0 requests");
            run.verdicts()
                .into_keys()
                .for_each(|test| *catches.entry(test.into()).or_default() |= run.failed().contains(&test));
        }
        catches
    }
}

fn measure<'a>(method: &str, kafka: impl Fn() -> &'a Kafka + Sync, judge: impl Fn(&Subject) -> Catches + Sync) {
    if !is_wanted(method) {
        return;
    }
    let (suites, totals) = (Mutex::new(SUITES.iter()), Mutex::new((vec![], 0.0)));
    let next = || suites.lock().unwrap().next();
    let work = || {
        while let Some((directory, command, scenarios)) = next() {
            let database = Database::for_suites();
            let place = Cotenant::on_kafka(kafka())
                .env("DATABASE_URL", &database.url())
                .within(suite(directory))
                .with_pytest_plugins();
            let started = Instant::now();
            let catches = judge(&Subject { place, database, command: command.split(' ').collect(), scenarios });
            let (all, seconds) = &mut *totals.lock().unwrap();
            *seconds += started.elapsed().as_secs_f64();
            all.extend(catches);
        }
    };
    std::thread::scope(|scope| (0..setting("AT_ONCE", 1)).for_each(|_| drop(scope.spawn(work))));
    let (all, seconds) = totals.into_inner().unwrap();
    let [flawed, sound] = [true, false].map(|kind| {
        let of_kind = all.iter().filter(|(test, _)| is_flawed(test) == kind);
        format!("{} of {}", of_kind.clone().filter(|(_, is_caught)| *is_caught).count(), of_kind.count())
    });
    println!("| {method} | {flawed} | {sound} | {seconds:.0} |");
    let is_notable = |(test, is_caught): &&(String, bool)| {
        is_flawed(test) != *is_caught && (*is_caught || method.starts_with("cotenant"))
    };
    all.iter().filter(is_notable).for_each(|(test, _)| eprintln!("  wrong: {test}"));
}
