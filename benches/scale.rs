//! cotenant's own costs: its memory, its time, and the price of one foreign row.
//!
//! `cargo bench --bench scale [-- memory|injection|time]`. Memory is read from /proc, so it needs Linux.

use std::time::Instant;

use cotenant_benches::{Sample, is_wanted, number_after};
use cotenant_tests::{Cotenant, Kafka, Postgres, output_of, suite, tool};

const NOTES: &str = "CREATE TABLE notes (author text PRIMARY KEY, body text)";
const MANY_TESTS: &str = r#"
import os, uuid, psycopg, pytest
db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
@pytest.mark.parametrize("number", range(int(os.environ["TESTS"])))
def test_sound(number):
    author = str(uuid.uuid4())
    db.execute("INSERT INTO notes VALUES (%s, 'hello')", [author])
    assert db.execute("SELECT body FROM notes WHERE author = %s", [author]).rowcount == 1
"#;
/// Under `writer` each read waits for one foreign row, and no insert does.
const TIMES_BOTH: &str = r#"
import os, statistics, time, uuid, psycopg
db, times = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True), {"write": [], "read": []}
for _ in range(500):
    author = str(uuid.uuid4())
    for kind, sql in ("write", "INSERT INTO notes VALUES (%s, 'hello')"), ("read", "SELECT body FROM notes WHERE author = %s"):
        started = time.perf_counter()
        db.execute(sql, [author], prepare=False)
        times[kind].append(time.perf_counter() - started)
for kind, seconds in times.items():
    print(kind, "=", statistics.median(seconds) * 1e6)
"#;

fn main() {
    let server = Postgres::tuned("-c max_connections=1100");
    if is_wanted("memory") {
        memory(&server);
    }
    if is_wanted("injection") {
        injection("on", &Postgres::tuned("-c fsync=on"));
        injection("off", &server);
    }
    if is_wanted("time") {
        own_time(&server);
    }
}

fn memory(server: &Postgres) {
    let database = server.database(&format!("{NOTES}; CREATE UNLOGGED TABLE copied (line text)"));
    output_of(tool("pgbench").args(["--initialize", "--quiet", "--scale=10", &database.url()]));
    let cotenant = Cotenant::on(&database).file("test_many.py", MANY_TESTS);
    let peak = |what: &str, line: &str, script: &str| {
        let (mut running, mut kilobytes) = (cotenant.start_shell(line, script), 0.0);
        while running.child.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap_or_default();
            kilobytes = if status.contains("VmHWM:") { number_after("VmHWM:", &status) } else { kilobytes };
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        running.finish().exits(0);
        println!("| {what} | {:.0} MB |", kilobytes / 1000.0);
    };
    let (quiet, select) = ("run --scenario none", r#"pgbench "$DATABASE_URL" -n -S"#);
    let copy = format!(
        "yes {} | head -10000000 | sql 'COPY copied FROM STDIN'; sql 'COPY copied TO STDOUT' 'TRUNCATE copied' >/dev/null",
        "x".repeat(99)
    );
    peak(
        "100 busy connections beside a 1 GB COPY, in and out",
        quiet,
        &format!("{select} -c 100 -T 15 & {copy}; wait $!"),
    );
    peak("1,000 busy connections", quiet, &format!("{select} -c 1000 -t 50"));
    for statements in [100_000, 1_000_000] {
        peak(
            &format!("{statements} statements with inlined values"),
            quiet,
            &format!("{select} -c 4 -t {}", statements / 4),
        );
        let inserts =
            format!("seq {statements} | sed \"s/.*/INSERT INTO copied VALUES ('&');/\" | psql -X1q \"$DATABASE_URL\"");
        peak(&format!("{statements} inserts in one transaction"), quiet, &inserts);
    }
    for tests in [500, 5000] {
        peak(
            &format!("A check of {tests} tests, each with a foreign row"),
            "check --scenario writer",
            &format!("TESTS={tests} pytest -q"),
        );
    }
}

fn injection(fsync: &str, server: &Postgres) {
    let round = |_| {
        let (cotenant, command) = (Cotenant::on(&server.database(NOTES)), ["python3", "-c", TIMES_BOTH]);
        let read = |scenario: &str| {
            number_after("read =", &cotenant.run(&format!("run --scenario {scenario}"), &command).exits(0).output)
        };
        let (commit, quiet) = (number_after("write =", &cotenant.directly(&command)), read("none"));
        [commit, read("writer") - quiet]
    };
    let rounds: Vec<_> = (0..7).map(round).collect();
    let [commit, row] = [0, 1].map(|at| Sample::from_iter(rounds.iter().map(|round| round[at])).median());
    let ratio = Sample::from_iter(rounds.iter().map(|[commit, row]| row / commit));
    println!("| fsync={fsync} | a commit {commit:.0} µs | a foreign row {row:.0} µs | {ratio} |");
}

/// What is left of a check's time without the runs of its command.
fn own_time(server: &Postgres) {
    let database = server.database(&std::fs::read_to_string(suite("schema.sql")).unwrap());
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("DATABASE_URL", &database.url()).within(suite("python"));
    for (tests, code) in [("sound and blanket", 0), ("sound", 0), ("blanket", 1)] {
        let own = |_| {
            let started = Instant::now();
            let check = cotenant.run("check", &["pytest", "test_tenancy.py", "-k", tests]).exits(code);
            let (whole, runs) = (started.elapsed().as_secs_f64(), check.list("runs"));
            (whole - runs.iter().map(|run| run["seconds"].as_f64().unwrap()).sum::<f64>()) * 1000.0
        };
        println!("| The tests named {tests}: exit code {code} | {} ms |", Sample::from_iter((0..7).map(own)));
    }
}
