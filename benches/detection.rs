//! How often each fixture fails under `cotenant run`, on an idle machine and with every core busy.
//!
//! `cargo bench --bench detection [-- SUITE...]` fails unless every flawed test always fails and
//! no sound one ever does.

use std::collections::BTreeMap;
use std::process::ExitCode;

use cotenant_benches::is_wanted;
use cotenant_tests::{Cotenant, Database, Kafka, is_flawed, suite, with_every_core_busy};

struct Subject {
    name: &'static str,
    set_up: fn() -> Cotenant,
    command: &'static [&'static str],
    runs: u32,
}

fn on_postgres(language: &str) -> Cotenant {
    Cotenant::on(&Database::for_suites()).within(suite(language))
}

fn on_kafka(language: &str) -> Cotenant {
    Cotenant::on_kafka(Kafka::shared()).within(suite(language))
}

const SUBJECTS: &[Subject] = &[
    Subject { name: "psycopg", set_up: || on_postgres("python"), command: &["pytest", "test_tenancy.py"], runs: 30 },
    Subject { name: "pgx", set_up: || on_postgres("go"), command: &["go", "test", "./postgres"], runs: 30 },
    Subject {
        name: "confluent-kafka",
        set_up: || on_kafka("python"),
        command: &["pytest", "test_topics.py"],
        runs: 20,
    },
    Subject {
        name: "franz-go",
        set_up: || on_kafka("go"),
        command: &["go", "test", "./kafka", "-run", "TestFranz"],
        runs: 20,
    },
];

fn main() -> ExitCode {
    let mut is_perfect = true;
    for subject in SUBJECTS.iter().filter(|subject| is_wanted(subject.name)) {
        let (idle, busy) = (failures(subject), with_every_core_busy(|| failures(subject)));
        println!(
            "\n{:<72} {:>7} {:>7}",
            format!("{}: failures in {} runs", subject.name, subject.runs),
            "idle",
            "busy"
        );
        for (test, count) in &idle {
            println!("  {test:<70} {count:>7} {:>7}", busy[test]);
            is_perfect &= [*count, busy[test]] == [if is_flawed(test) { subject.runs } else { 0 }; 2];
        }
    }
    if is_perfect { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each run has a seed of its own. The first also rehearses.
fn failures(subject: &Subject) -> BTreeMap<String, u32> {
    let cotenant = (subject.set_up)();
    let mut counts = BTreeMap::new();
    for seed in 0..subject.runs {
        let run = cotenant.run(&format!("run --seed {seed}"), subject.command).exits(1);
        for test in run.verdicts().into_keys() {
            *counts.entry(test.into()).or_default() += u32::from(run.failed().contains(&test));
        }
    }
    counts
}
