//! Suites that take no address from cotenant. Arguments are never rewritten, so `env` hard-codes one.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES, python_on_kafka};
use cotenant_tests::{Cotenant, Database, free_port};

#[cfg(target_os = "linux")]
mod on_linux {
    use std::io::Read;
    use std::net::TcpListener;

    use cotenant_tests::{Kafka, binary, suite};

    use super::*;

    #[track_caller]
    fn judged(directory: &str, command: &str, (flawed, sound): (usize, usize)) {
        let database = Database::for_suites();
        let line =
            format!("env DATABASE_URL={} PGHOST=localhost PGPORT={} {command}", database.url(), database.server.port);
        let cotenant = Cotenant::on(&database).within(suite(directory)).without_privileges();
        cotenant.run("check --capture --scenario writer", &line.split(' ').collect::<Vec<_>>()).judges_rightly_sparing(
            "owns-table",
            flawed,
            sound,
            &["offline"],
        );
    }

    #[test]
    fn go() {
        judged("go", "go test ./databasesql", (2, 2));
    }

    #[test]
    fn node() {
        judged("node", "npm test", (1, 2));
    }

    #[test]
    fn python() {
        judged("python", "pytest test_clients.py", (2, 2));
    }

    #[test]
    fn java() {
        judged("jdbc", "mvn --offline --batch-mode surefire:test", (1, 2));
    }

    #[test]
    fn kafka_clients_keep_seeing_the_real_address() {
        let brokers = &Kafka::shared().brokers;
        let command = [
            "env",
            &format!("KAFKA_BROKERS={brokers}"),
            "pytest",
            "test_topics.py",
            "test_kafka_wire.py",
            "-k",
            "first or seek or address",
        ];
        python_on_kafka()
            .without_privileges()
            .run("check --capture --scenario flood", &command)
            .judges_rightly_sparing("owns-topic", 1, 2, &["every_address"]);
    }

    #[test]
    fn every_spelling_of_the_server_is_diverted() {
        let database = Database::new(NOTES);
        let (port, sockets) = (database.server.port, &database.server.socket_directory);
        let count = |host: &str| format!("[ $(psql -XAth {host} -p {port} -c 'SELECT count(*) FROM notes') != 0 ]");
        let script = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0"].map(count).join("; ");
        // Only the neighbour can make the count anything else, so the rehearsal fails.
        let diverted = |cotenant: Cotenant, script: &str| {
            cotenant.shell("run --capture --scenario writer", script).says("run 1 passed")
        };
        diverted(Cotenant::on(&database), &script);
        diverted(
            Cotenant::default().env("DATABASE_URL", &format!("{}?host={sockets}", database.url())),
            &count(sockets),
        );
    }

    #[test]
    fn a_daemon_that_is_left_behind_keeps_its_network() {
        let (database, bystander) = (Database::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
        let daemon = format!(
            "import os, socket, psycopg\n\
             os.setsid()\n\
             bystander = socket.create_connection({:?})\n\
             open('started', 'w').close()\n\
             bystander.recv(1)\n\
             port = psycopg.connect('{}').execute('SHOW port').fetchone()[0]\n\
             socket.create_connection(bystander.getpeername()).sendall(port.encode())",
            ("127.0.0.1", bystander.local_addr().unwrap().port()),
            database.url()
        );
        let script = "python3 daemon.py >/dev/null 2>&1 & until [ -e started ]; do sql SELECT; done";
        Cotenant::on(&database)
            .file("daemon.py", &daemon)
            .without_privileges()
            .shell("run --capture --scenario none", script)
            .exits(0);
        drop(bystander.accept().unwrap());
        let mut port = String::new();
        bystander.accept().unwrap().0.read_to_string(&mut port).unwrap();
        assert_eq!(port, database.server.port.to_string());
    }

    #[test]
    fn the_commands_ending_comes_through() {
        let cotenant = Cotenant::on(&Database::new(""));
        cotenant.shell("run --capture --scenario none", "sql SELECT; exit 7").exits(1).says("exit status: 7");
        let script = "trap 'echo tidying up; exit 1' INT; sql SELECT; while :; do sql 'SELECT pg_sleep(0.1)'; done";
        cotenant.shell("run --capture --scenario none --timeout 2s", script).exits(1).says("tidying up");
    }

    #[test]
    fn where_the_kernel_refuses_the_alternative_is_named() {
        let nested = [binary().to_str().unwrap(), "run", "--capture", "--out", "inner", "--", "true"];
        Cotenant::on(&Database::new(""))
            .run("run --capture --scenario none", &nested)
            .says("exit status: 3")
            .says("already supervises")
            .says("--listen");
    }
}

#[test]
fn a_pinned_port_reaches_a_suite_that_hard_codes_it() {
    let (database, port) = (Database::new(NOTES), free_port());
    let url = database.url().replace(&database.server.port.to_string(), &port.to_string());
    let cotenant = Cotenant::on(&database);
    cotenant.shell(&format!("check --listen {port}"), &format!("DATABASE_URL={url}; {COUNTS_ALL_NOTES}")).exits(1);
    cotenant
        .run(&format!("check --listen {}", database.server.port), &["true"])
        .exits(3)
        .says("cannot open the proxy at");
}

#[test]
fn what_probably_led_round_the_proxy_is_named() {
    let database = Database::new("");
    let url = database.url();
    for (file, contents, sign, remedy) in [
        (".env.test", format!("A=1\nDATABASE_URL={url}"), ".env.test:2 names the server", "--env-file"),
        ("src/db.go", format!("const dsn = \"{url}\""), "src/db.go:1 names the server", "--capture"),
        (
            "go.mod",
            "require github.com/testcontainers/testcontainers-go v0.30.0".into(),
            "go.mod mentions testcontainers",
            "ephemeral",
        ),
        ("Makefile", "test:\n\tdocker compose run tests".into(), "Makefile mentions docker compose", "--attach"),
    ] {
        let check =
            Cotenant::on(&database).file(file, &contents).run("check", &["true"]).exits(4).says(sign).says(remedy);
        assert_eq!(check.output.matches("  - ").count(), 1, "{}", check.output);
    }
}
