//! Throughput through cotenant and its peers, as a share of a direct connection's.
//!
//! `cargo bench --bench overhead [-- WORKLOAD...]`. Each round tries every route once, in an order that
//! rotates, and a ratio is to the direct run of its own round. `ROUNDS` and `SECONDS_EACH` change the effort.

use std::collections::BTreeMap;

use cotenant_benches::peers::{self, Peer};
use cotenant_benches::{Sample, is_wanted, number_after, setting};
use cotenant_tests::{Cotenant, Database, Kafka, output_of, suite, tool};

const ROUTES: [&str; 5] = ["direct", "cotenant", "Toxiproxy", "HAProxy", "PgBouncer"];
/// The load runs as a test, so that cotenant does all that it does in a rehearsal.
const AS_A_TEST: &str = "import subprocess\ndef test_load(): subprocess.run(['sh', '-e', 'load.sh'], check=True)";
const COPIED_ROWS: usize = 2_000_000;

/// A variable that names the server, and its value for each route that there is.
struct Routes(&'static str, Vec<String>);

fn main() {
    peers::install();
    println!("| Workload | Direct, per second | {} |\n|---|---|---|---|---|---|", ROUTES[1..].join(" | "));
    if is_wanted("postgres select prepared simple clients COPY") {
        postgres();
    }
    if is_wanted("kafka produce consume") {
        kafka();
    }
}

fn postgres() {
    let database = Database::new("CREATE UNLOGGED TABLE copied (line text)");
    let (url, port) = (format!("{}?sslmode=disable", database.url()), database.server.port);
    output_of(tool("pgbench").args(["--initialize", "--quiet", &url]));
    let (toxiproxy, haproxy, (_pooler, pooled)) =
        (Peer::toxiproxy(port), Peer::haproxy(port), database.behind_pooler(20));
    let via = |peer: &Peer| url.replace(&format!(":{port}/"), &format!(":{}/", peer.port));
    let routes = Routes("DATABASE_URL", vec![url.clone(), url.clone(), via(&toxiproxy), via(&haproxy), pooled]);
    let seconds = setting("SECONDS_EACH", 2);
    for (protocol, clients) in [("prepared", 1), ("prepared", 8), ("simple", 1), ("simple", 8)] {
        let load = format!(
            r#"pgbench -n -S -M {protocol} -c {clients} -T {seconds} "$DATABASE_URL" | sed -n 's/^tps/rate/p' >rate"#
        );
        measure(&routes, &[&format!("postgres select, {protocol}, clients: {clients}")], |_| load.clone());
    }
    let copy = |direction: &str| {
        format!(
            r#"psql -X "$DATABASE_URL" -c '\timing' -c "{direction}" | tail -1 | awk '{{print "rate =", {COPIED_ROWS}000 / $2}}' >>rate"#
        )
    };
    let load = format!(
        r#"psql -X "$DATABASE_URL" -c 'TRUNCATE copied'; yes {} | head -{COPIED_ROWS} | {}; {}"#,
        "x".repeat(99),
        copy("COPY copied FROM STDIN"),
        copy(r"\copy copied TO /dev/null")
    );
    measure(&routes, &["postgres COPY in, 100 B rows", "postgres COPY out, 100 B rows"], |_| load.clone());
}

fn kafka() {
    let (cluster, scratch) = (Kafka::start(1), Cotenant::default());
    let program = scratch.path("load").display().to_string();
    output_of(tool("go").args(["build", "-o", &program, "./load"]).current_dir(suite("go")));
    let port = cluster.brokers.rsplit(':').next().unwrap().parse().unwrap();
    let peers = [Peer::toxiproxy(port), Peer::haproxy(port)];
    let via = peers.iter().map(|peer| format!("127.0.0.1:{}", peer.port));
    let routes =
        Routes("KAFKA_BROKERS", [cluster.brokers.clone(), cluster.brokers.clone()].into_iter().chain(via).collect());
    for (size, count, label) in [(100, 1_000_000, "100 B"), (10_000, 30_000, "10 KB")] {
        let load = |run| {
            format!("for role in produce consume; do {program} $role load.{size}.{run} {count} {size} >>rate; done")
        };
        measure(&routes, &[&format!("kafka produce, {label}"), &format!("kafka consume, {label}")], load);
    }
}

/// `load` is a script, for a numbered run, that writes a rate for each of `workloads` to the file `rate`.
fn measure(Routes(variable, addresses): &Routes, workloads: &[&str], load: impl Fn(usize) -> String) {
    if !workloads.iter().any(|workload| is_wanted(workload)) {
        return;
    }
    let mut runs = 0..;
    let mut once = |route: usize| -> Vec<f64> {
        let place = Cotenant::default()
            .env(variable, &addresses[route])
            .file("test_load.py", AS_A_TEST)
            .file("load.sh", &load(runs.next().unwrap()));
        match ROUTES[route] {
            "cotenant" => drop(place.run("run --scenario none", &["pytest"]).exits(0)),
            _ => drop(place.directly(&["sh", "-e", "load.sh"])),
        }
        place.read("rate").lines().map(|line| number_after("rate = ", line)).collect()
    };
    // It warms the server up.
    once(0);
    let order = |round: usize| (round..round + addresses.len()).map(|turn| turn % addresses.len());
    let rounds: Vec<BTreeMap<_, _>> =
        (0..setting("ROUNDS", 7)).map(|round| order(round).map(|route| (route, once(route))).collect()).collect();
    for (at, workload) in workloads.iter().enumerate() {
        let direct = Sample::from_iter(rounds.iter().map(|round| round[&0][at])).median();
        let ratios = |route| {
            Sample::from_iter(rounds.iter().filter_map(|round| Some(round.get(&route)?[at] / round[&0][at])))
                .to_string()
        };
        println!("| {workload} | {direct:.0} | {} |", (1..ROUTES.len()).map(ratios).collect::<Vec<_>>().join(" | "));
    }
}
