//! What a check costs, beside a plain run of the same suite.
//!
//! `cargo bench --bench cost [-- clean|search|failing|jobs|growth|many|golang]`

use std::time::{Duration, Instant};

use cotenant_benches::{is_wanted, number_after};
use cotenant_tests::fixtures::{NOTES, pytest_on};
use cotenant_tests::{Cotenant, Database, suite};

const ROUNDS: usize = 3;

/// Every test works for 20 ms, and every other one uses the database.
fn clean_suite(tests: usize) -> String {
    let test = |n: usize| {
        let read = if n.is_multiple_of(2) { "count() >= 0" } else { "True" };
        format!("def test_{n}():\n    work()\n    assert {read}\n")
    };
    let work = "def work():\n    end = time.process_time() + 0.02\n    while time.process_time() < end: pass\n";
    format!("{work}{}", (0..tests).map(test).collect::<String>())
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn median(mut ratios: Vec<f64>) -> f64 {
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

fn clean_and_changed(database: &Database<'_>) {
    let round = |_| {
        let cotenant = pytest_on(database, &clean_suite(300));
        cotenant.commit_all();
        let plain = seconds(|| cotenant.directly(&["pytest"]));
        let whole = seconds(|| cotenant.run("check", &["pytest"]).exits(0));
        let cotenant = cotenant.file("test_it.py", &pytest_on(database, &clean_suite(301)).read("test_it.py"));
        let changed = seconds(|| cotenant.run("check --changed HEAD", &["pytest"]).exits(0).says("1 survived"));
        (whole / plain, changed / plain)
    };
    let (whole, changed) = (0..ROUNDS).map(round).unzip();
    println!("| A clean suite of 300 tests | {:.2} times a plain run |", median(whole));
    println!("| One new test in it | {:.2} times a plain run |", median(changed));
}

/// Every test works for 20 ms and uses the database. A tenth of them may also wait for a worker.
fn search(database: &Database<'_>) {
    const SUITE: &str = r#"
import threading, uuid
def add(author): sql("INSERT INTO notes (author_id) VALUES (%s)", [author])
def has(author): return sql("SELECT FROM notes WHERE author_id = %s", [author]).rowcount
@pytest.mark.parametrize("n", range(300))
def test_it(n):
    end, author = time.process_time() + 0.02, str(uuid.uuid4())
    while time.process_time() < end: pass
    if n % 10 or not os.environ["WORKERS"]: add(author)
    else: threading.Timer(0.05, add, [author]).start()
    until(lambda: has(author))
"#;
    for (workers, what) in [("", "no concurrency"), ("1", "a worker in a tenth of its tests")] {
        let round = |_| {
            let cotenant = pytest_on(database, SUITE).env("WORKERS", workers);
            let plain = seconds(|| cotenant.directly(&["pytest"]));
            let check = cotenant.run("check --scenario slow,late-join", &["pytest"]);
            check.list("runs").iter().skip(1).map(|run| run["seconds"].as_f64().unwrap()).sum::<f64>() / plain
        };
        println!(
            "| The search, in a suite with {what} | {:.2} plain runs |",
            median((0..ROUNDS).map(round).collect()).abs()
        );
    }
}

fn failing(database: &Database<'_>, tests: usize) {
    let suite = format!("@pytest.mark.parametrize('n', range({tests}))\ndef test_it(n): assert count() == 0\n");
    let check = pytest_on(database, &suite).run("check", &["pytest", "--tb=line"]).exits(1);
    assert_eq!(check.findings().len(), tests);
    println!("| {tests} failing tests | {} runs |", check.list("runs").len());
}

fn long_list(database: &Database<'_>) {
    let check = |items: usize| {
        let suite = format!(
            "def test_it():\n    for _ in range(10): sql(f'SELECT FROM notes WHERE id IN {{tuple(range({items}))}}')\n"
        );
        seconds(|| pytest_on(database, &suite).run("check --scenario none", &["pytest"]).exits(0))
    };
    println!("| IN lists of 30,000 values | {:.1} times those of 3,000 |", check(30_000) / check(3_000));
}

/// The tests wait for the server and leave the processor free, as most do.
fn jobs(database: &Database<'_>) {
    let suite =
        "@pytest.mark.parametrize('n', range(100))\ndef test_it(n): sql('SELECT pg_sleep(0.1), count(*) FROM notes')\n";
    let after_rehearsal = |jobs: usize| {
        let mut rehearsal = 0.0;
        let whole = seconds(|| {
            let check = pytest_on(database, suite).run(&format!("check --jobs {jobs}"), &["pytest"]).exits(0);
            rehearsal = check.list("runs")[0]["seconds"].as_f64().unwrap();
        });
        whole - rehearsal
    };
    println!("| `--jobs 4`, after the rehearsal | {:.2} times one job |", after_rehearsal(4) / after_rehearsal(1));
}

/// cotenant's own processor time and peak memory, from /proc.
fn growth(database: &Database<'_>, what: &str, usual: usize, assertion: &str, code: i32) {
    let measure = |tests: usize| {
        let suite = format!("@pytest.mark.parametrize('n', range({tests}))\ndef test_it(n): assert {assertion}\n");
        let cotenant = pytest_on(database, &suite);
        let mut running = cotenant.start("check", &["pytest", "--tb=line"]);
        let (mut ticks, mut kilobytes) = (0.0, 0.0);
        while running.child.try_wait().unwrap().is_none() {
            let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", running.child.id())).unwrap();
            let status = read("status");
            kilobytes = if status.contains("VmHWM:") { number_after("VmHWM:", &status) } else { kilobytes };
            ticks = read("stat").split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
            std::thread::sleep(Duration::from_millis(2));
        }
        running.finish().exits(code);
        [ticks, kilobytes]
    };
    let (small, large) = (measure(usual), measure(10 * usual));
    let [time, memory] = [0, 1].map(|at| large[at] / small[at]);
    println!("| {} {what} | {time:.1} times the time and {memory:.1} times the memory of {usual} |", 10 * usual);
}

fn many_tests(database: &Database<'_>) {
    let check = |tests: usize| {
        let suite = format!(
            "db = psycopg.connect(os.environ['DATABASE_URL'])\n@pytest.mark.parametrize('n', range({tests}))\n\
             def test_it(n):\n    author = os.urandom(16).hex()\n    db.execute('INSERT INTO notes (author_id) VALUES (%s)', [author])\n    \
             assert db.execute('SELECT FROM notes WHERE author_id = %s', [author]).rowcount == 1\n    db.rollback()\n"
        );
        seconds(|| pytest_on(database, &suite).run("check --neighbours anyone", &["pytest"]).exits(0))
    };
    println!(
        "| 5,000 sound tests | {:.1} times the check of 500 |",
        median((0..ROUNDS).map(|_| check(5000) / check(500)).collect())
    );
}

/// Each round has a build cache that only a plain run has filled.
fn first_check_of_go() {
    let command = ["go", "test", "-count=1", "-run", "Sound", "./postgres"];
    let round = |_| {
        let cotenant = Cotenant::on(&Database::for_suites()).within(suite("go"));
        let cache = cotenant.path("cache").display().to_string();
        let cotenant = cotenant.env("GOCACHE", &cache);
        cotenant.directly(&command);
        let [first, second] = [(); 2].map(|()| seconds(|| cotenant.run("check", &command).exits(0)));
        first / second
    };
    println!(
        "| The first check of a warm Go project | {:.2} times the second |",
        median((0..ROUNDS).map(round).collect())
    );
}

fn main() {
    // Some suites leave rows, which would fail the others.
    let database = || Database::new(NOTES);
    if is_wanted("clean") {
        clean_and_changed(&database());
    }
    if is_wanted("search") {
        search(&database());
    }
    if is_wanted("failing") {
        failing(&database(), 40);
        failing(&database(), 300);
    }
    if is_wanted("jobs") {
        jobs(&database());
    }
    if is_wanted("many") {
        many_tests(&database());
    }
    if is_wanted("golang") {
        first_check_of_go();
    }
    if is_wanted("growth") {
        long_list(&database());
        growth(&database(), "sound tests", 300, "count() >= 0", 0);
        growth(&database(), "failing tests", 40, "count() == 0", 1);
    }
}
