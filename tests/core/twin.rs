//! What a twin does on Postgres besides inserting constant keys.

use cotenant_tests::Database;
use cotenant_tests::fixtures::pytest_on;

const SWITCHES: &str = "CREATE TABLE switches (id int PRIMARY KEY, is_on bool); INSERT INTO switches VALUES (1, false)";
const CHANGES_ROWS: &str = r#"
import uuid
def flip():
    try:
        sql("UPDATE switches SET is_on = %s WHERE id = %s", [True, 1])
        assert sql("SELECT is_on FROM switches WHERE id = 1").fetchone() == (True,)
    finally: sql("UPDATE switches SET is_on = false WHERE id = 1")
def test_flawed_update(): flip()
def test_sound_locked():
    with sql("SELECT pg_advisory_lock(7)").connection: flip()
def test_sound_tolerant_update():
    sql("UPDATE switches SET is_on = false WHERE id = 1")
    assert sql("SELECT FROM switches WHERE id = 1").rowcount == 1
def rebuild(table):
    sql(f"CREATE TABLE IF NOT EXISTS {table} (id uuid)")
    sql(f"INSERT INTO {table} VALUES (%s)", [key := uuid.uuid4()])
    try: assert sql(f"SELECT FROM {table} WHERE id = %s", [key]).rowcount == 1
    finally: sql(f"DROP TABLE {table}")
def test_flawed_table(): rebuild("scratch")
def test_sound_minted_table(): rebuild(f"scratch_{uuid.uuid4().hex}")
@pytest.fixture(scope="module")
def shelf():
    yield sql("CREATE TABLE shelf (id int)")
    sql("DROP TABLE shelf")
def tables(): return {name for name, in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")}
def test_flawed_listing(): assert tables() == {"switches"}
def test_flawed_table_of_a_fixture(shelf): sql("INSERT INTO shelf VALUES (1)"); assert sql("TABLE shelf").rowcount > 0
def test_sound_locked_last():
    with sql("SELECT pg_advisory_lock(7)").connection: flip()
"#;

#[test]
fn it_updates_constant_rows_and_rebuilds_constant_tables_but_only_on_a_copy() {
    let database = Database::new(SWITCHES);
    let before = database.dump();
    let cotenant = pytest_on(&database, CHANGES_ROWS);
    let check = cotenant.run("check --scenario twin", &["pytest"]);
    let check = check.judges_rightly_sparing("shared-name", 4, 4, &["locked", "minted"]);
    assert_eq!(check.finding("test_flawed_table")["resource"], "table:public.scratch");
    cotenant.run("check --scenario twin --in-place", &["pytest"]).exits(4).says("only on a copy");
    assert_eq!(database.dump(), before);
}

#[test]
fn it_changes_no_row_where_a_write_could_leave_the_copy() {
    let database = Database::new(&format!(
        "{SWITCHES}; CREATE FOREIGN DATA WRAPPER far; CREATE SERVER away FOREIGN DATA WRAPPER far"
    ));
    let check = pytest_on(&database, CHANGES_ROWS).run("check --scenario twin", &["pytest", "-k", "flawed_update"]);
    check.exits(4).says("could leave the copy");
}

#[test]
fn it_takes_constant_roles_and_databases_and_leaves_none_behind() {
    let tests = r#"
import contextlib, uuid
NAME = os.environ["NAME"]
def made(kind, name):
    sql(f"CREATE {kind} {name}")
    sql(f"DROP {kind} {name}")
def test_flawed_role(): made("ROLE", NAME)
def test_sound_minted_role(): made("ROLE", f"{NAME}_{uuid.uuid4().hex}")
def test_flawed_database(): made("DATABASE", NAME)
def may_read(role):
    sql(f"GRANT SELECT ON switches TO {role}")
    return sql("SELECT has_table_privilege(%s, oid, 'SELECT') FROM pg_class WHERE relname = 'switches'", [role]).fetchone()[0]
def test_flawed_grant():
    sql(f"DO $$ BEGIN CREATE ROLE {NAME}_b; EXCEPTION WHEN duplicate_object THEN END $$")
    try: assert may_read(f"{NAME}_b")
    finally: sql(f"DROP OWNED BY {NAME}_b; DROP ROLE {NAME}_b")
def test_sound_role_that_may_exist():
    with contextlib.suppress(psycopg.errors.DuplicateObject): sql(f"CREATE ROLE {NAME}_c")
    sql(f"DROP ROLE {NAME}_c")
def test_sound_uncommitted_role():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        for verb in ["CREATE", "DROP"]: db.execute(f"{verb} ROLE {NAME}_d")
def test_sound_older_role():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db, db.transaction(force_rollback=True):
        db.execute(f"DROP OWNED BY {NAME}_old; DROP ROLE {NAME}_old; CREATE ROLE {NAME}_old; DROP ROLE {NAME}_old")
    assert may_read(f"{NAME}_old")
"#;
    let database = Database::new(SWITCHES);
    let name = format!("{}_twin", database.name);
    database.sql(&format!("CREATE ROLE {name}_old"));
    let check = pytest_on(&database, tests).env("NAME", &name).run("check --scenario twin", &["pytest"]);
    check.judges_rightly_sparing("shared-name", 3, 4, &["minted", "older", "uncommitted"]);
    let names = "SELECT rolname FROM pg_roles UNION SELECT datname FROM pg_database";
    assert_eq!(database.sql(&format!("SELECT * FROM ({names}) it WHERE rolname ~ '^{name}'")), format!("{name}_old"));
}

#[test]
fn it_has_sessions_with_the_same_statements() {
    let tests = r#"
import uuid
def sessions_running(mark):
    with sql(f"SELECT '{mark}'").connection:
        where = "datname = current_database() AND query = %s"
        return sql(f"SELECT count(*) FROM pg_stat_activity WHERE {where}", [f"SELECT '{mark}'"]).fetchone()[0]
def test_flawed(): assert sessions_running("probe") == 1
def test_sound_minted(): assert sessions_running(uuid.uuid4()) == 1
def test_sound_at_least(): assert sessions_running("beacon") >= 1
"#;
    let check = pytest_on(&Database::new(SWITCHES), tests).run("check --scenario twin", &["pytest"]);
    check.judges_rightly_sparing("shared-name", 1, 2, &["minted"]).says("takes every session");
}

#[test]
fn a_constant_schema_that_set_up_makes_anew_is_one_finding() {
    let tests = r#"
import uuid
@pytest.fixture(scope="session", autouse=True)
def schema(): sql("DROP SCHEMA IF EXISTS app CASCADE"); sql("CREATE SCHEMA app"); sql("CREATE TABLE app.items (id uuid)")
@pytest.mark.parametrize("number", range(6))
def test_it(number):
    sql("INSERT INTO app.items VALUES (%s)", [key := uuid.uuid4()])
    assert sql("SELECT FROM app.items WHERE id = %s", [key]).rowcount == 1
"#;
    let check = pytest_on(&Database::new(""), tests).run("check --scenario twin", &["pytest"]).exits(1);
    assert!(check.findings().iter().filter(|it| it.starts_with("shared-name")).count() == 1, "{}", check.output);
    assert!(check.list("runs").len() <= 6, "{}", check.output);
}
