//! What goes wrong in the middle of a pass ends in the right exit code, is never a finding, and leaves nothing foreign.

use cotenant_tests::fixtures::{NOTES, blocked, in_a_pass};
use cotenant_tests::{Cotenant, Database, Postgres, binary};

/// Passes the rehearsal. With a neighbour it waits for the file `go`, and then fails.
const WAITS_WHEN_CROWDED: &str = r#"[ "$(sql "SELECT count(*) FROM notes")" = 0 ] || { touch crowded; until [ -e go ]; do sleep 0.02; done; false; }"#;

#[test]
fn postgres_dies() {
    let server = Postgres::start();
    let cotenant = Cotenant::on(&server.database(NOTES));
    let running = in_a_pass(&cotenant, WAITS_WHEN_CROWDED);
    drop(server);
    blocked(&cotenant, running).says("cannot reach Postgres");
}

#[test]
fn postgres_restarts() {
    let server = Postgres::start();
    let database = server.database(NOTES);
    let cotenant = Cotenant::on(&database);
    let running = in_a_pass(&cotenant, WAITS_WHEN_CROWDED);
    database.sql("CHECKPOINT");
    server.restart();
    blocked(&cotenant, running).says("restarted");
    cotenant.run("clean", &[]).exits(0);
    assert_eq!(database.dump(), [""; 0]);
}

/// A limit on the size of files fails writes as a full disk does, and needs no mount.
#[test]
fn the_output_disk_fills_up() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::on(&database);
    let script = r#"seq 200 | sed "s/.*/INSERT INTO notes (author_id) VALUES ('me'); SELECT FROM notes;/" | psql -Xq "$DATABASE_URL" >/dev/null
        psql -Xq "$DATABASE_URL" -c "DELETE FROM notes WHERE author_id = 'me'""#;
    let limited = format!(
        "trap '' XFSZ; ulimit -f 80; exec {} check --in-place --scenario writer -- sh suite.sh",
        binary().display()
    );
    let cotenant = cotenant.file("suite.sh", script);
    let output = cotenant.beside(&["sh", "-c", &limited]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(3) && said.contains("cannot write the ledger"), "{said}");
    cotenant.run("clean", &[]).exits(0);
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_command_hangs() {
    Cotenant::on(&Database::new(NOTES))
        .run("check --timeout 200ms", &["sleep", "600"])
        .exits(4)
        .says("stopped after 0.2s");
}

#[test]
fn a_command_hangs_once_beside_the_neighbour() {
    let database = Database::new(NOTES);
    let script = r#"[ "$(sql "SELECT count(*) FROM notes")" = 0 ] || [ -e hung ] || { touch hung; sleep 600; }"#;
    let check = Cotenant::on(&database).shell("check --timeout 5s", script).exits(0);
    assert_eq!((check.verdicts().into_values().collect(), database.dump()), (vec!["unstable"], vec![]));
}

#[test]
fn clients_stall_and_half_close() {
    let database = Database::new(NOTES);
    let script = r#"
import os, socket, struct, psycopg
def raw():
    db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    client = socket.socket(fileno=os.dup(db.fileno()))
    client.setblocking(True)
    return db, client
def query(sql): return b"Q" + struct.pack(">i", len(sql) + 5) + sql + b"\0"
(_a, silent), (_b, deaf), (_c, closing) = raw(), raw(), raw()
silent.sendall(query(b"SELECT FROM notes")[:9])
deaf.sendall(query(b"BEGIN; SELECT FROM notes FOR UPDATE; SELECT repeat('x', 50000000)"))
closing.sendall(query(b"SELECT 'answer' || 'ed', count(*) FROM notes"))
closing.shutdown(socket.SHUT_WR)
assert b"answered" in closing.makefile("rb").read()
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    silent.recv(1)
os._exit(0)
"#;
    let check = Cotenant::on(&database).run("check --scenario writer", &["python3", "-c", script]).exits(0);
    assert!(check.report["foreign_rows"]["removed"] != 0 && database.dump().is_empty(), "{}", check.output);
}

#[test]
fn a_connection_past_the_limit_is_refused_with_the_reason() {
    let script = r#"
import os, socket, psycopg
idle = [socket.create_connection((os.environ["PGHOST"], int(os.environ["PGPORT"]))) for _ in range(4096)]
psycopg.connect(os.environ["DATABASE_URL"])
"#;
    Cotenant::on(&Database::new(""))
        .run("run --scenario none", &["python3", "-c", script])
        .exits(3)
        .says("limit of 4096 connections");
}
