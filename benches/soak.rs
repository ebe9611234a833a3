//! Ten minutes of mixed traffic through `cotenant serve`, under each scenario in turn.
//!
//! `cargo bench --bench soak` fails if real data is lost, repeated or reordered, if a scenario never fires, or
//! if descriptors pile up. `MINUTES` changes its length. It needs Linux.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use cotenant_benches::{number_after, setting};
use cotenant_tests::{Cotenant, Database, Kafka, Serve, suite, wait_until};

const MODES: [&str; 9] = ["rehearsal", "writer", "flood", "slow", "late-join", "shuffle", "history", "twin", "idle"];

fn main() {
    let database = Database::for_suites();
    let host = Cotenant::on_kafka(Kafka::shared()).env("DATABASE_URL", &database.url());
    let serve = Serve::start(&host, "--backlog 2000");
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", serve.id())).unwrap().count();
    let megabytes =
        || number_after("VmRSS:", &std::fs::read_to_string(format!("/proc/{}/status", serve.id())).unwrap()) / 1000.0;
    let at_rest = descriptors();

    let mut clients = host.beside(&["python3", suite("python/soak.py").to_str().unwrap()]);
    clients.env("DATABASE_URL", serve.url_of(&database)).env("KAFKA_BROKERS", serve.proxy("kafka"));
    let mut clients = clients.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (clients.stdin.take().unwrap(), BufReader::new(clients.stdout.take().unwrap()).lines());
    let mut visit = || assert!(writeln!(input).is_ok() && output.next().is_some(), "the clients found a fault");
    visit();

    let (started, mut fired, mut samples) = (Instant::now(), BTreeMap::<_, u64>::new(), vec![]);
    while started.elapsed() < Duration::from_secs(60 * setting("MINUTES", 10) as u64) {
        for mode in MODES {
            serve.switch(mode);
            visit();
            for injection in serve.status()["pass"]["injections"].as_array().unwrap().iter().filter(|_| mode != "idle")
            {
                *fired.entry(mode).or_default() += injection["count"].as_u64().unwrap();
            }
        }
        samples.push((descriptors(), megabytes().round()));
    }
    drop(input);
    let checked = output.next().expect("the clients found a fault").unwrap();
    assert!(clients.wait().unwrap().success());
    wait_until("the descriptors are as they were", || descriptors() <= at_rest);
    println!("{checked} in order, over {} switches\ninjections: {fired:?}", samples.len() * MODES.len());
    println!(
        "descriptors and MB after the first round: {:?}, and the last: {:?}; {at_rest} descriptors at rest, before and after",
        samples[0],
        samples[samples.len() - 1]
    );
    assert_eq!(fired.values().filter(|count| **count > 0).count(), MODES.len() - 2);
    serve.stop().exits(0);
}
