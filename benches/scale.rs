//! cotenant's own costs: its memory, its time, and the prices of one foreign row and of one copy.
//!
//! `cargo bench --bench scale [-- memory|injection|growth|copy|time]`. Memory is read from /proc, so it needs Linux.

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
    if is_wanted("growth") {
        growth(&server);
    }
    if is_wanted("copy") {
        copy("on", &Postgres::tuned("-c fsync=on"));
        copy("off", &server);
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

/// What copies add to each run of a check, against the same check in place.
fn copy(fsync: &str, server: &Postgres) {
    let schema = std::fs::read_to_string(suite("schema.sql")).unwrap();
    let round = |_| {
        ["", "--in-place"].map(|option| {
            let (cotenant, started) = (Cotenant::on(&server.database(&schema)), Instant::now());
            let script = r#"[ "$(sql "SELECT count(*) FROM tickets")" = 0 ]"#;
            let check = cotenant.shell(&format!("check --scenario writer {option}"), script).exits(1);
            assert_eq!(check.report["servers"][0]["isolation"] == "copy", option.is_empty());
            started.elapsed().as_secs_f64() / (check.list("runs").len() - 1) as f64
        })
    };
    let rounds: Vec<_> = (0..7).map(round).collect();
    let added = Sample::from_iter(rounds.iter().map(|[on_copy, in_place]| on_copy - in_place));
    let ratio = Sample::from_iter(rounds.iter().map(|[on_copy, in_place]| on_copy / in_place));
    println!("| fsync={fsync} | a copy adds {added} s to a run | {ratio} times the check in place |");
}

/// Removal in place against the number of tables that refer to the row's, and an injection against the size of a
/// table that a trigger feeds. Each ratio is of the larger case to the smaller.
fn growth(server: &Postgres) {
    let seconds = |schema: &str, field: &str| {
        let cotenant = Cotenant::on(&server.database(&format!("{NOTES}; {schema}"))).in_place();
        let reads: String = (1..=20)
            .map(|n| format!(r#" "SELECT FROM notes WHERE {}""#, vec!["body <> ''"; n].join(" AND ")))
            .collect();
        let run = cotenant.shell("run --scenario writer", &format!("sql{reads}")).exits(0).says("20 foreign rows");
        run.report["time"][field].as_f64().unwrap()
    };
    let referring =
        |count| (0..count).map(|n| format!("CREATE TABLE c{n} (author text REFERENCES notes);")).collect::<String>();
    let [few, many] = [100, 400].map(|count| seconds(&referring(count), "cleanup_s"));
    println!("| Removing 20 rows beside 100 and 400 referring tables | {few:.2} and {many:.2} s | {:.1} |", many / few);
    let audited = |rows| {
        format!(
            "CREATE TABLE audit (id bigserial PRIMARY KEY, action text);
            INSERT INTO audit (action) SELECT 'old' FROM generate_series(1, {rows}); ANALYZE audit;
            CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO audit (action) VALUES (TG_OP); RETURN NULL;
            END $$;
            CREATE TRIGGER log AFTER INSERT OR DELETE ON notes FOR EACH ROW EXECUTE FUNCTION log()"
        )
    };
    let [small, large] = [2_000, 2_000_000].map(|rows| seconds(&audited(rows), "injection_s"));
    println!(
        "| 20 injections beside 2,000 and 2,000,000 audit rows | {small:.2} and {large:.2} s | {:.1} |",
        large / small
    );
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
