//! Schemas that make a valid row hard to find.

use cotenant_tests::{Cotenant, Database, suite};

const COUNT_EVERY_TABLE: &str = "SELECT format('SELECT %L, count(*) > 0 FROM %s;', relname, oid::regclass) FROM pg_class \
    WHERE relkind IN ('r', 'p') AND relname <> 'audit' AND relnamespace::regnamespace::text !~ '^(pg_|information)' ORDER BY oid DESC";

#[test]
fn every_table_of_an_awkward_schema_takes_a_row_and_gives_it_back() {
    let database = Database::new(&std::fs::read_to_string(suite("awkward.sql")).unwrap());
    let cotenant = Cotenant::on(&database).file("count.sql", &database.sql(COUNT_EVERY_TABLE));
    for seed in 1..=3 {
        let run = cotenant.shell(&format!("run --seed {seed}"), r#"psql "$DATABASE_URL" -XAtf count.sql"#).exits(0);
        assert_eq!((run.output.matches("|t\n").count(), run.list("skipped").len()), (28, 0), "{}", run.output);
        assert!(run.report["foreign_rows"]["left_behind"][0].is_null(), "{}", run.output);
        assert_eq!(database.dump(), [""; 0]);
    }
}

#[test]
fn a_foreign_row_never_takes_the_place_that_the_suite_needs() {
    for (schema, row) in [
        ("(is_default bool NOT NULL); CREATE UNIQUE INDEX ON t (is_default) WHERE is_default", "true"),
        ("(during tstzrange, EXCLUDE USING gist (during WITH &&))", "tstzrange(now(), 'infinity')"),
        (
            "(a timestamptz, b timestamptz, EXCLUDE USING gist (tstzrange(a, b) WITH &&))",
            "now() - interval '1 hour', now() + interval '1 hour'",
        ),
        ("(at timestamp DEFAULT now()); CREATE UNIQUE INDEX ON t ((at::date))", "DEFAULT"),
        ("(n int, p int) PARTITION BY LIST (p); CREATE TABLE t1 PARTITION OF t (UNIQUE (n)) DEFAULT", "1, 1"),
        ("(code text); CREATE UNIQUE INDEX ON t (coalesce(code, ''))", "NULL"),
        ("(name text NOT NULL, folded text GENERATED ALWAYS AS (lower(name)) STORED UNIQUE)", "'Ann'"),
    ] {
        let database = Database::new(&format!("CREATE TABLE t {schema}"));
        let script = format!(r#"sql "SELECT FROM t" BEGIN "INSERT INTO t VALUES ({row})" ROLLBACK"#);
        Cotenant::on(&database).shell("run", &script).exits(0).says("1 foreign row put in, none left");
    }
}

#[test]
fn a_table_is_skipped_if_nothing_in_its_unique_key_can_be_minted() {
    for (schema, row) in
        [("(tags text[] NOT NULL UNIQUE)", "'{}'"), ("(a jsonb); CREATE UNIQUE INDEX ON t ((a ->> 0))", "'[1]'")]
    {
        let script = format!(r#"sql "SELECT FROM t" BEGIN "INSERT INTO t VALUES ({row})" ROLLBACK"#);
        Cotenant::on(&Database::new(&format!("CREATE TABLE t {schema}")))
            .shell("run", &script)
            .exits(4)
            .says("is safely foreign");
    }
}

#[test]
fn under_row_security_the_neighbour_is_another_tenant() {
    let database = Database::new(
        "CREATE TABLE t (id serial PRIMARY KEY, tenant uuid NOT NULL DEFAULT current_setting('app.tenant')::uuid);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON t USING (tenant = nullif(current_setting('app.tenant', true), '')::uuid);
        CREATE FUNCTION everyones() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT count(*) FROM t'",
    );
    let role = format!("{}_app", database.name);
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'app-pw'; GRANT ALL ON t, t_id_seq TO {role}"));
    let url = format!("postgres://{role}:app-pw@localhost:{}/{}", database.server.port, database.name);
    let counts_none = |count: &str| {
        let script = format!(r#"[ "$(sql "SET app.tenant = '00000000-0000-0000-0000-000000000001'" "{count}")" = 0 ]"#);
        Cotenant::default().env("DATABASE_URL", &url).shell("check --scenario writer", &script)
    };
    counts_none("SELECT count(*) FROM t").exits(0).says("1 survived");
    counts_none("SELECT everyones()").exits(1);
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn tables_of_one_name_in_several_schemas_and_databases_are_kept_apart() {
    let schema = "CREATE SCHEMA a CREATE TABLE t (n int); CREATE SCHEMA b CREATE TABLE t (n int)";
    let (first, second) = (Database::new(schema), Database::new(schema));
    let script =
        r#"sql "SET search_path = b" "SELECT count(*) FROM t"; DATABASE_URL=$SECOND sql "SELECT count(*) FROM a.t""#;
    let run = Cotenant::on(&first).env("SECOND", &second.url()).shell("run", script).exits(0).says("1\n1\n");
    assert_eq!(run.report["foreign_rows"]["inserted"], 2);
    assert_eq!([first.dump(), second.dump()].concat(), [""; 0]);
}

#[test]
fn a_serializable_default_does_not_reach_the_neighbour() {
    let database = Database::new("CREATE TABLE t (id serial PRIMARY KEY, owner text NOT NULL)");
    database.sql(&format!("ALTER DATABASE {} SET default_transaction_isolation = serializable", database.name));
    let script = r#"sql BEGIN "SELECT FROM t" "INSERT INTO t (owner) VALUES ('me')" "SELECT FROM t" "DELETE FROM t WHERE owner = 'me'" COMMIT"#;
    Cotenant::on(&database).shell("check --scenario writer", script).exits(0).says("1 survived");
}
