//! The proxy is invisible to a client, with a neighbour or without.

use cotenant_tests::{Cotenant, Database, suite};

#[test]
fn every_feature_of_the_protocol_works_over_tcp_and_a_socket() {
    let database = Database::for_suites();
    let by_socket = format!("{}?host={}", database.url(), database.server.socket_directory);
    for url in [database.url(), by_socket] {
        let cotenant = Cotenant::default().env("DATABASE_URL", &url).within(suite("python"));
        cotenant
            .run("check", &["pytest", "test_wire.py"])
            .judges_rightly_sparing("", 0, 9, &["too_long", "wrong_password", "copy_both", "latin1", "cursor"])
            .says("over 8 MiB");
    }
}

#[test]
fn a_cancel_reaches_a_statement_that_the_proxy_is_holding() {
    // The trigger keeps the neighbour, and so the statement, waiting until the test lets it go.
    let database = Database::new(
        "CREATE TABLE t (a int); CREATE SEQUENCE go;
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN WHILE NOT (SELECT is_called FROM go) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NEW; END $$;
        CREATE TRIGGER stall BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    let script = r#"
import concurrent.futures, os, psycopg
held, other = (psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) for _ in range(2))
query = concurrent.futures.ThreadPoolExecutor().submit(held.execute, "SELECT pg_sleep(600), count(*) FROM t")
sleepers = "SELECT application_name FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
while not (found := other.execute(sleepers).fetchall()):
    pass
held.cancel_safe()
assert isinstance(query.exception(), psycopg.errors.QueryCanceled)
if found == [("cotenant",)]:
    print("cancelled while", "held")
    other.execute("SELECT nextval('go')")
"#;
    Cotenant::on(&database).run("run", &["python3", "-c", script]).exits(0).says("cancelled while held");
}

/// The client reads nothing until the server is stuck on a full socket, which it can only be if
/// the proxy has stopped reading too.
#[test]
fn a_slow_reader_holds_the_server_back_and_then_gets_every_byte() {
    let script = r#"
import os, psycopg
slow, other = (psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) for _ in range(2))
with slow.cursor().copy("COPY (SELECT repeat('x', 999999) FROM generate_series(1, 400)) TO STDOUT") as copy:
    stuck = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = 'ClientWrite'"
    sightings = 0
    while sightings < 500:
        sightings = sightings + 1 if other.execute(stuck, [slow.info.backend_pid]).rowcount else 0
    assert sum(len(data) for data in copy) == 400_000_000
"#;
    Cotenant::on(&Database::new("")).run("run --scenario none --timeout 2m", &["python3", "-c", script]).exits(0);
}

#[test]
fn nonsense_from_one_client_does_not_disturb_the_next() {
    let script = r#"
import os, socket, psycopg
for nonsense in [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\0", b"\0\0\0\x08\0\3\0\0Q\xff\xff\xff\xff", b"\0\0\0\x08\x04\xd2\x16\x2e"]:
    with socket.create_connection((os.environ["PGHOST"], int(os.environ["PGPORT"]))) as client:
        client.sendall(nonsense)
        try:
            while client.recv(1000):
                pass
        except ConnectionResetError:
            pass
assert psycopg.connect().execute("SELECT 1").fetchone() == (1,)
"#;
    Cotenant::on(&Database::new("")).run("run --scenario none --timeout 2m", &["python3", "-c", script]).exits(0);
}
