//! A sound test is not accused of a failure that cotenant brought about, and its flawed twin is still caught.

use cotenant_tests::fixtures::{GROUPED_TESTS, LONE_TESTS, NOTES, check_sound_suite, pytest, pytest_on};
use cotenant_tests::{Database, PASSWORD};

const WRITER: &str = "check --scenario writer";

#[test]
fn a_neighbour_that_takes_the_last_connection() {
    let database = Database::new(NOTES);
    let role = format!("few_{}", database.name);
    database.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 5; GRANT ALL ON notes, notes_id_seq TO {role}"
    ));
    let tests = r#"
import contextlib
def connect(): return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
def test_sound():
    with contextlib.ExitStack() as pool:
        assert not pool.enter_context(connect()).execute("SELECT FROM notes WHERE author_id = 'nobody'").rowcount
        for _ in range(4): pool.enter_context(connect())
"#;
    let cotenant = pytest_on(&database, tests).env("DATABASE_URL", &database.url().replace("tester", &role));
    cotenant.run(WRITER, &["pytest"]).exits(0).is_unstable("test_sound", "the neighbour's connection or delays");
}

#[test]
fn an_injection_that_outlasts_the_clients_timeout() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(2); RETURN NEW; END $$;
        CREATE TRIGGER dawdle BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION dawdle()"
    ));
    let tests = r#"
def test_sound():
    db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    started = time.monotonic()
    assert not db.execute("SELECT FROM notes WHERE author_id = 'nobody'").rowcount
    assert time.monotonic() - started < 1.9
"#;
    let check = pytest_on(&database, tests).run(WRITER, &["pytest"]).exits(0);
    check.says("beside a placebo").is_unstable("test_sound", "even when nothing is added");
}

#[test]
fn a_placebo_draws_no_ids_so_a_bet_on_the_next_one_is_caught() {
    let tests = r#"
def add(): return sql("INSERT INTO notes (author_id) VALUES ('me') RETURNING id").fetchone()[0]
def test_flawed(): first = add(); assert add() == first + 1
def test_sound(): first = add(); assert add() > first
"#;
    pytest(tests).run(WRITER, &["pytest"]).judges_rightly("owns-table", 1, 1);
}

/// Each code ends in its own checksum. The suite leaves its rows, so the rehearsal's codes are taken.
const CODES: &str = r#"
import secrets, zlib
def signed(text): return f"{text}.{zlib.crc32(text.encode())}"
def add():
    code = signed(secrets.token_hex(8))
    sql("INSERT INTO vouchers (code) VALUES (%s)", [code])
    return code
def listed():
    codes = [code for (code,) in sql("SELECT code FROM vouchers")]
    assert all(code == signed(code.split(".")[0]) for code in codes)
    return codes
"#;

#[test]
fn a_value_whose_format_cannot_be_guessed() {
    let tests = r#"
def test_sound(): assert add() in listed()
def test_sound_reading_more_often_than_there_are_values():
    code = add()
    for limit in range(8): assert code in listed(); sql(f"SELECT FROM vouchers WHERE id > {limit}" + " AND id > 0" * limit)
def test_flawed(): before = len(listed()); add(); assert len(listed()) == before + 1
"#;
    let database = Database::new("CREATE TABLE vouchers (id serial PRIMARY KEY, code text NOT NULL UNIQUE)");
    let check = pytest_on(&database, &format!("{CODES}{tests}")).run(WRITER, &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["owns-table test_it.py::test_flawed table:public.vouchers"]);
    check.is_unstable("test_sound", "rows that cotenant made up").is_unstable("values", "rows that cotenant made up");
}

#[test]
fn real_values_are_tried_in_place_too() {
    let database = Database::new("CREATE TABLE vouchers (code text NOT NULL)");
    let tests = r#"
def test_sound():
    code = add()
    try: assert code in listed()
    finally: sql("DELETE FROM vouchers WHERE code = %s", [code])
"#;
    let check = pytest_on(&database, &format!("{CODES}{tests}")).in_place().run(WRITER, &["pytest"]).exits(0);
    check.is_unstable("test_sound", "rows that cotenant made up");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn too_few_real_values_for_a_page_excuse_no_test() {
    let tests = r#"
def test_flawed():
    code = add()
    try: assert (code,) in sql("SELECT code FROM vouchers ORDER BY id LIMIT 50").fetchall()
    finally: sql("DELETE FROM vouchers WHERE code = %s", [code])
def test_sound(): assert sql("SELECT FROM vouchers WHERE code = %s LIMIT 50", [add()]).rowcount == 1
"#;
    let database = Database::new("CREATE TABLE vouchers (id serial PRIMARY KEY, code text NOT NULL UNIQUE)");
    pytest_on(&database, &format!("{CODES}{tests}")).run(WRITER, &["pytest"]).judges_rightly("owns-table", 1, 1);
}

#[test]
fn the_rows_of_one_transaction_are_replayed_together() {
    let database = Database::new(
        "CREATE TABLE invoices (id serial PRIMARY KEY, total int NOT NULL);
        CREATE TABLE lines (id serial PRIMARY KEY, invoice_id int NOT NULL REFERENCES invoices, price int NOT NULL)",
    );
    let tests = r#"
def bill(*prices):
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        (id,) = db.execute("INSERT INTO invoices (total) VALUES (%s) RETURNING id", [sum(prices)]).fetchone()
        for price in prices: db.execute("INSERT INTO lines (invoice_id, price) VALUES (%s, %s)", [id, price])
def test_sound():
    bill(3, 4)
    wrong = "SELECT FROM invoices i WHERE total IS DISTINCT FROM (SELECT sum(price) FROM lines WHERE invoice_id = i.id)"
    assert not sql(wrong).rowcount
def test_flawed():
    (before,) = sql("SELECT sum(price) FROM lines").fetchone()
    bill(5, 6)
    assert sql("SELECT sum(price) FROM lines").fetchone() == (before + 11,)
"#;
    let check = pytest_on(&database, tests).run(WRITER, &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["owns-table test_it.py::test_flawed table:public.lines"]);
    check.is_unstable("test_sound", "as a real run writes them");
}

/// The results are scripted by each test's count of its own runs. `test_unlucky` has just the luck that it takes.
#[test]
fn luck_is_ruled_out_once_any_test_has_failed_at_random() {
    let tests = r#"
def plays(name, results):
    runs = pathlib.Path(name)
    runs.write_text((runs.read_text() if runs.exists() else "") + ".")
    assert count() >= 0 and results[len(runs.read_text()) - 1 :][:1] != "F"
def test_erratic(): plays("erratic", "PF")
def test_unlucky(): plays("unlucky", "PFFPF" + "FP" * 2)
def test_flawed(): assert count() == 0
"#;
    let check = pytest(tests).run(WRITER, &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["owns-table test_it.py::test_flawed table:public.notes"]);
    check.says("9/9 trials").is_unstable("test_unlucky", "changes from run to run");
}

#[test]
fn a_question_on_the_tests_connection_never_comes_before_its_settings() {
    let tests = r#"
@pytest.mark.parametrize("first", ["SET LOCAL transaction_isolation = 'serializable'", "SET TRANSACTION DEFERRABLE"])
def test_sound(first):
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        assert not db.execute(f"{first}; SELECT FROM notes WHERE author_id = 'nobody'").rowcount > 0
"#;
    pytest(tests).run(WRITER, &["pytest"]).judges_rightly("", 0, 2);
}

#[test]
fn a_table_gets_no_row_of_its_namesake_in_another_schema() {
    let database = Database::new(
        "CREATE SCHEMA old; CREATE TABLE old.kits (id serial, size text); CREATE TABLE kits (id text, size text)",
    );
    let tests = r#"
import uuid
def test_sound_old():
    for _ in range(9): sql("INSERT INTO old.kits (size) VALUES ('S')")
def test_sound_new():
    sql("INSERT INTO public.kits (id, size) VALUES (%s, 'M')", [str(uuid.uuid4())])
    for _ in range(4): assert all(uuid.UUID(id) for (id,) in sql("SELECT id FROM public.kits"))
"#;
    pytest_on(&database, tests).run(WRITER, &["pytest"]).judges_rightly("", 0, 2);
}

/// benches/false_alarms.rs tries thousands.
#[test]
fn a_sample_of_generated_sound_tests() {
    let grouped = check_sound_suite(GROUPED_TESTS, 1, 40).exits(0);
    assert!(grouped.findings().is_empty() && grouped.list("isolated").len() > 2, "{}", grouped.output);
    let check = check_sound_suite(LONE_TESTS, 1, 20).exits(0);
    assert!(
        check.list("tests").iter().map(|test| test["injections"].as_u64().unwrap()).min() > Some(0),
        "{}",
        check.output
    );
}

#[test]
fn no_real_value_is_one_that_the_test_would_take_for_its_own() {
    let tests = r#"
import uuid
def add(author, body):
    sql("INSERT INTO notes (author_id, body) VALUES (%s, %s)", [author, body])
    assert sql("SELECT FROM notes WHERE body = %s", [body]).rowcount
    return sql("SELECT author_id, body FROM notes ORDER BY id DESC LIMIT 1").fetchone()
def test_flawed_new_id(): mine = uuid.uuid4().hex; assert add(mine, "first")[0] == mine
def test_flawed_constant(): assert add("me", "second")[1] == "second"
def test_sound(): assert add("me", "third")
"#;
    pytest(tests).run(WRITER, &["pytest"]).judges_rightly("owns-table", 2, 1);
}

#[test]
fn a_row_that_no_run_of_the_suite_could_write() {
    let tests = r#"
import uuid
def post():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        [key] = db.execute("INSERT INTO posts (ref, price) VALUES (%s, 20) RETURNING id", [uuid.uuid4()]).fetchone()
        db.execute("INSERT INTO replies (post) VALUES (%s)", [key])
        db.execute("UPDATE posts SET replies = replies + 1 WHERE id = %s", [key])
    return key
@pytest.fixture(autouse=True)
def own():
    yield (key := post())
    sql("DELETE FROM posts WHERE id = %s", [key])
def test_sound_out_of_range(): assert not sql("SELECT FROM posts WHERE price >= %s", [999999]).rowcount
def test_flawed_in_range(): assert sql("SELECT FROM posts WHERE price >= %s", [15]).rowcount == 1
def test_sound_invariant():
    assert not sql("SELECT FROM posts p WHERE replies <> (SELECT count(*) FROM replies WHERE post = p.id)").rowcount
"#;
    let database = Database::new(
        "CREATE TABLE posts (id serial PRIMARY KEY, ref uuid NOT NULL, price int NOT NULL, replies int NOT NULL DEFAULT 0);
        CREATE TABLE replies (id serial PRIMARY KEY, post int NOT NULL REFERENCES posts ON DELETE CASCADE)",
    );
    let check = pytest_on(&database, tests).run(WRITER, &["pytest"]).exits(1);
    assert_eq!(
        check.findings(),
        ["owns-table test_it.py::test_flawed_in_range table:public.posts"],
        "{}",
        check.output
    );
}
