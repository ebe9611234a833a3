//! What looks like a race on the wire, and is none.

use cotenant_tests::Database;
use cotenant_tests::fixtures::pytest_on;

const SCHEMA: &str = "CREATE TABLE jobs (id serial PRIMARY KEY, ref uuid, state text NOT NULL, attempts int NOT NULL);
    CREATE TABLE codes (id serial PRIMARY KEY, code text NOT NULL)";
const APPLICATION: &str = r#"
import os, psycopg, secrets
def connect(**options): return psycopg.connect(os.environ["DATABASE_URL"], **options)
def work_if_claimed(db, job):
    if db.execute("UPDATE jobs SET state = 'running' WHERE id = %s AND state = 'new'", [job]).rowcount:
        [attempts] = db.execute("SELECT attempts FROM jobs WHERE id = %s", [job]).fetchone()
        db.execute("UPDATE jobs SET attempts = %s, state = 'done' WHERE id = %s", [attempts + 1, job])
def count_beside_a_claim(db, job, other):
    db.execute("UPDATE jobs SET state = 'done' WHERE id = %s AND state = 'new'", [other])
    [attempts] = db.execute("SELECT attempts FROM jobs WHERE id = %s", [job]).fetchone()
    db.execute("UPDATE jobs SET attempts = %s WHERE id = %s", [attempts + 1, job])
def new_code(db):
    while db.execute("SELECT 1 FROM codes WHERE code = %s", [code := secrets.token_hex(16)]).fetchone(): pass
    db.execute("INSERT INTO codes (code) VALUES (%s)", [code])
def has_code(db, code): return db.execute("SELECT count(*) FROM codes WHERE code = %s", [code]).fetchone()[0]
def sink(db, code): db.execute("INSERT INTO codes (code) VALUES (%s)", [code])
def retry_by_message(job):
    for _ in range(5):
        try:
            with connect() as db:
                db.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
                return db.execute("UPDATE jobs SET attempts = attempts + 1 WHERE id = %s", [job])
        except psycopg.Error as error:
            if "could not serialize access" not in str(error): raise
"#;
const HEAD: &str = r#"
import app, uuid
@pytest.fixture
def db():
    with app.connect(autocommit=True) as db: yield db
@pytest.fixture
def job(db): return new_job(db)
def new_job(db): return db.execute("INSERT INTO jobs (ref, state, attempts) VALUES (%s, 'new', 2) RETURNING id", [uuid.uuid4()]).fetchone()[0]
"#;

fn check(scenario: &str, tests: &str) -> cotenant_tests::Finished {
    let cotenant = pytest_on(&Database::new(SCHEMA), &format!("{HEAD}{tests}")).file("app.py", APPLICATION);
    cotenant.run(&format!("check --scenario {scenario}"), &["pytest"])
}

#[test]
fn a_compare_and_set_a_random_token_and_a_poll() {
    let tests = r#"
def test_flawed(db, job): app.count_beside_a_claim(db, new_job(db), job)
def test_sound_claimed(db, job): app.work_if_claimed(db, job)
def test_sound_token(db): app.new_code(db)
def test_sound_poll(db):
    assert [app.has_code(db, "welcome") for _ in range(3)] == [app.has_code(db, "welcome")] * 3
    with app.connect(autocommit=True) as other: app.sink(other, "welcome")
    assert app.has_code(db, "welcome")
"#;
    let check = check("race", tests).exits(1);
    assert_eq!(check.findings(), ["lost-update test_it.py::test_flawed table:public.jobs"], "{}", check.output);
}

#[test]
fn a_retry_that_knows_the_error_by_the_servers_words() {
    let check = check("retry", "def test_sound(job): app.retry_by_message(job)\n").exits(0);
    assert_eq!(check.test("test_sound")["verdict"], "survived");
}
