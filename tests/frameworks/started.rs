//! Servers that the suite starts itself.
#![cfg(target_os = "linux")]

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES};
use cotenant_tests::{Cotenant, Database, Finished, Keeper, PASSWORD, free_port, suite};

use crate::{judges_the_pair_and_the_sleep, launch, spring_on};

fn pytest_on(server: &str, cotenant: Cotenant, line: &str, filter: &str) -> Finished {
    // Under root, another user has to be able to enter it.
    let temporary = tempfile::tempdir_in("/tmp").unwrap();
    let cotenant =
        cotenant.within(suite("started")).env("SERVER", server).env("TMPDIR", temporary.path().to_str().unwrap());
    let pg_ctl = format!("--postgresql-exec={}", suite("started/pg_ctl").display());
    cotenant.run(
        line,
        &["pytest", "-p", "pytest_postgresql.plugin", &pg_ctl, "--postgresql-unixsocketdir=/tmp", "-k", filter],
    )
}

/// The stand-in runs for as long as the first result is kept.
fn with_an_engine(cotenant: Cotenant) -> (Keeper, Cotenant) {
    let socket = cotenant.path("engine.sock").display().to_string();
    let [engine, postgres] = ["started/engine.py", "../src/postgres.sh"].map(|it| suite(it).display().to_string());
    let (keeper, _) = Keeper::start(r#"exec python3 "$@""#, &[engine, socket.clone(), postgres]);
    let cotenant =
        cotenant.env("DOCKER_HOST", &format!("unix://{socket}")).env("TESTCONTAINERS_HOST_OVERRIDE", "127.0.0.1");
    (keeper, cotenant.env("TESTCONTAINERS_RYUK_DISABLED", "true").env("TESTCONTAINERS_CHECKS_DISABLE", "true"))
}

/// A script that starts a Postgres with a password, and runs `rest` on it.
fn with_own_postgres(rest: &str) -> String {
    let (port, start) = (free_port(), suite("../src/postgres.sh"));
    format!(
        "rm -f go ready; mkfifo go ready; sh {} {port} sesame '' <go >ready & exec 9>go; trap 'exec 9>&-; wait' EXIT; \
         read -r _ <ready; DATABASE_URL=postgres://tester:sesame@127.0.0.1:{port}/postgres; sql '{NOTES}'; {rest}",
        start.display()
    )
}

#[test]
fn an_embedded_postgres() {
    let check = judges_the_pair_and_the_sleep(pytest_on("embedded", Cotenant::default(), "check --capture", ""));
    assert!(check.spares("it is reference data").says("in a database of one test's own").leaks().is_empty());
}

#[test]
fn an_embedded_postgres_on_a_socket() {
    let run = pytest_on("socket", Cotenant::default(), "run --capture --scenario writer", "count and not private");
    assert_eq!(run.exits(1).failed(), ["test_orders.py::test_flawed_count"]);
}

#[test]
fn an_embedded_broker() {
    let cotenant = spring_on(&Database::for_suites());
    for (scenario, flawed, kind) in [("slow", "flawedSleep", "sleep"), ("flood", "flawedLastPayload", "owns-topic")] {
        let run = cotenant.run(&format!("run --capture --scenario {scenario}"), &launch("shop.EmbeddedBrokerTest"));
        assert_eq!(run.failed(), [format!("shop.EmbeddedBrokerTest::{flawed}")], "{}", run.output);
        let (finding, file) = (run.finding(flawed), run.finding(flawed)["file"].as_str().unwrap_or_default());
        assert!(finding["kind"] == kind && finding["line"].is_u64() && file.ends_with("/Orders.java"), "{finding}");
        assert_eq!(run.test("soundAwait")["verdict"], "survived");
    }
}

#[test]
fn testcontainers_for_python() {
    let (_engine, cotenant) = with_an_engine(Cotenant::default());
    let check = pytest_on("container", cotenant, "check --capture --scenario writer", "count and not private");
    check.judges_rightly("owns-table", 1, 1);
}

#[test]
fn testcontainers_for_java() {
    let (_engine, cotenant) = with_an_engine(Cotenant::default().within(suite("spring")));
    let run = cotenant.run("run --capture --scenario writer", &launch("shop.ContainerIT"));
    assert_eq!(run.exits(1).failed(), ["shop.ContainerIT::flawedCount"]);
}

#[test]
fn without_a_login_order_is_still_tried_and_the_report_says_so() {
    let script = with_own_postgres(
        r#"sql "INSERT INTO notes (author_id) VALUES ('a'), ('b')"; [ "$(echo $(sql 'SELECT author_id FROM notes'))" = 'a b' ]"#,
    );
    let run = Cotenant::default().shell("run --capture", &script).exits(1).says("found no login");
    assert!(run.finding("")["kind"] == "unordered" && run.report["foreign_rows"]["inserted"] == 0, "{}", run.output);
}

#[test]
fn a_server_that_the_environment_names_may_be_absent_only_if_the_suite_starts_one() {
    let cotenant =
        Cotenant::default().env("DATABASE_URL", "postgres://tester@127.0.0.1:1/x").env("PGPASSWORD", "sesame");
    let run = cotenant.shell("run --capture --scenario writer", &with_own_postgres(COUNTS_ALL_NOTES));
    assert_eq!(run.exits(1).says("left out").finding("")["kind"], "owns-table");
    cotenant.run("check --capture", &["true"]).exits(3).says("cannot reach Postgres");

    // One that is up, and turns cotenant away, would be reached past the proxy.
    let refusing = Database::new("").url().replace("tester", "nobody");
    let cotenant = cotenant.env("DATABASE_URL", &refusing).file("ran", "");
    cotenant.run("check --capture", &["rm", "ran"]).exits(3);
    assert!(cotenant.path("ran").exists());
}

#[test]
fn data_that_is_older_than_the_run_gets_no_foreign_row() {
    let database = Database::new(NOTES);
    let direct = format!("DATABASE_URL={}; {COUNTS_ALL_NOTES}", database.url());
    Cotenant::default().shell("check --capture", &direct).exits(4).says("Nothing reached the proxy");

    // A tunnel is a new listener in front of an old server.
    let tunnel = r#"
import asyncio, subprocess, sys
async def pipe(reader, writer):
    while data := await reader.read(65536): writer.write(data)
    writer.close()
async def serve(reader, writer):
    from_server, to_server = await asyncio.open_connection("127.0.0.1", sys.argv[1])
    await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))
async def main():
    port = (await asyncio.start_server(serve, "127.0.0.1", 0)).sockets[0].getsockname()[1]
    sql = "INSERT INTO notes (author_id) VALUES ('me') ; SELECT count(*) FROM notes"
    await asyncio.to_thread(subprocess.check_call, ["psql", f"host=127.0.0.1 port={port} user=tester dbname={sys.argv[2]}", "-Xc", sql])
asyncio.run(main())"#;
    let command = ["python3", "-c", tunnel, &database.server.port.to_string(), &database.name];
    let check = Cotenant::default().env("PGPASSWORD", PASSWORD).run("check --capture --scenario writer", &command);
    check.exits(4).says("older than the run");
    assert_eq!(database.sql("SELECT DISTINCT author_id FROM notes"), "me");
}

#[test]
fn other_connections_are_untouched() {
    let script = r#"
import socket
server = socket.create_server(("127.0.0.1", 0))
def pair():
    client = socket.create_connection(server.getsockname())
    assert client.getpeername() == server.getsockname()
    return client, server.accept()[0]
def talk(one, other, data):
    one.sendall(data)
    one.shutdown(socket.SHUT_WR)
    assert other.makefile("rb").read() == data
client, served = pair()
talk(served, client, b"220 the server speaks first")
talk(client, served, b"HELO")
client, served = pair()
assert served.getpeername() == client.getsockname()
for first in [b"GET / HTTP/1.0", b"\0\0\0"]:
    server.close()
    assert socket.socket().connect_ex(client.getpeername()) != 0
    server = socket.create_server(("127.0.0.1", 0))
    client, served = pair()
    talk(client, served, first)
    server.setblocking(False)
    try: server.accept()
    except BlockingIOError: server.setblocking(True)
    else: raise AssertionError("the server was probed")"#;
    let cotenant = Cotenant::on(&Database::new("")).file("it.py", script);
    cotenant.shell("run --capture --scenario none", "sql SELECT; python3 it.py").exits(0);
}
