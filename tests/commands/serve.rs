//! The standing proxy, its API, and the checks that attach to it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, COUNTS_OWN_NOTES, NOTES};
use cotenant_tests::{Cotenant, Database, PASSWORD, Serve, Service, tool, wait_until};

#[test]
fn the_api_switches_modes_under_one_connection() {
    let database = Database::new(NOTES);
    let host = Cotenant::on(&database);
    let serve = Serve::start(&host, "");
    let mut psql = tool("psql");
    let mut session = Service(
        psql.args([&serve.url_of(&database), "-XAtq"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let (mut input, mut output) =
        (session.0.stdin.take().unwrap(), BufReader::new(session.0.stdout.take().unwrap()).lines());
    let mut count = || {
        writeln!(
            input,
            "INSERT INTO notes (author_id) VALUES ('s3cr3t'); SELECT count(*) FROM notes WHERE author_id <> 's3cr3t';"
        )
        .unwrap();
        output.next().unwrap().unwrap()
    };
    assert_eq!(count(), "0");
    assert_eq!(serve.request("PUT /v1/mode", "", r#"{"mode": "scenarios", "scenarios": ["writer"]}"#).0, 409);
    serve.switch("rehearsal");
    assert_eq!(count(), "0");
    serve.switch("writer");
    assert_ne!(count(), "0");
    let pass = &serve.switch("idle")["pass"];
    assert_eq!((count(), &pass["injections"][0]["resource"]), ("0".into(), &"table:public.notes".into()));
    assert_eq!(pass["foreign_rows"]["removed"], pass["injections"][0]["count"]);

    let events = serve.request("GET /v1/events", "", "").1["events"].clone();
    assert!(events.to_string().contains("injection") && !events.to_string().contains("s3cr3t"), "{events}");
    let rest = serve.request(&format!("GET /v1/events?after={}", events[0]["id"]), "", "").1;
    assert_eq!(rest["events"][0]["id"], events[1]["id"]);

    serve.switch("writer");
    assert_ne!(count(), "0");
    serve.stop().exits(0);
    assert_eq!(database.sql("SELECT count(*) FROM notes WHERE author_id <> 's3cr3t'"), "0");
}

#[test]
fn bad_requests_and_browsers_are_refused() {
    let host = Cotenant::on(&Database::new(""));
    let serve = Serve::start(&host, "");
    for (line, headers, body, code, reason) in [
        ("GET /v1/status", "Origin: https://example.com\r\n", "", 403, "browsers"),
        ("GET /v1/status", "Sec-Fetch-Site: none\r\n", "", 403, "browsers"),
        ("GET /v1/status", "Host: rebound.example.com\r\n", "", 403, "localhost"),
        ("GET /", "", "", 404, "/v1/status"),
        ("POST /v1/mode", "", "", 405, "PUT"),
        ("GET /v1/events?after=x", "", "", 400, "`after`"),
        ("GET /v1/attach", "Upgrade: cotenant/0\r\n", "", 400, "same release"),
        ("PUT /v1/mode", "", "{", 400, "line 1"),
        ("PUT /v1/mode", "", r#"{"mode": "scenarios", "scenarios": ["writter"]}"#, 400, "did you mean `writer`"),
        ("PUT /v1/mode", "", r#"{"mode": "scenarios", "scenarios": ["writer", "slow"]}"#, 400, "together"),
    ] {
        let (got, reply) = serve.request(line, headers, body);
        assert!(got == code && reply["error"].as_str().unwrap().contains(reason), "{line}: {got} {reply}");
    }
    assert!(!serve.status().to_string().contains(PASSWORD));
}

#[test]
fn a_token_is_demanded_off_loopback_and_then_checked() {
    const TOKEN: &str = "0123456789abcdef";
    let database = Database::new(NOTES);
    Cotenant::on(&database).run("serve --api 0.0.0.0:0", &[]).exits(2).says("COTENANT_TOKEN");
    let host = Cotenant::on(&database).env("COTENANT_TOKEN", TOKEN);
    let serve = Serve::start(&host, "");
    let code = |token: &str| serve.request("GET /v1/status", &format!("Authorization: Bearer {token}\r\n"), "").0;
    assert_eq!([code(""), code(&TOKEN[1..]), code(TOKEN)], [401, 401, 200]);
    let attached = format!("check --attach http://{}", serve.api);
    Cotenant::on(&database).shell(&attached, COUNTS_ALL_NOTES).exits(3).says("send the token");
    let check = host.shell(&attached, COUNTS_ALL_NOTES).exits(1);
    host.run(&format!("replay {}", check.list("findings")[0]["id"].as_str().unwrap()), &[])
        .exits(1)
        .says("through 127.0.0.1");
    host.shell(&attached, COUNTS_OWN_NOTES).exits(0);
}

#[test]
fn either_side_may_go_in_the_middle_of_a_pass() {
    let database = Database::new(NOTES);
    let (host, tests) = (Cotenant::on(&database), Cotenant::on(&database));
    let serve = Serve::start(&host, "");
    let line = format!("check --scenario writer --attach {}", serve.api);
    let script = r#"[ "$(sql 'SELECT count(*) FROM notes')" = 0 ] || while sql 'SELECT pg_sleep(0.05)'; do :; done"#;
    let is_crowded = || database.sql("SELECT count(*) FROM notes") != "0";

    let mut check = tests.start_shell(&line, script);
    wait_until("there is a foreign row", is_crowded);
    Cotenant::on(&database).run(&line, &["true"]).exits(3).says("a check is attached");
    check.child.kill().unwrap();
    wait_until("the pass has been taken back", || serve.status()["is_attached"] == false);
    assert!(!is_crowded());

    let check = tests.start_shell(&line, script);
    wait_until("there is a foreign row", is_crowded);
    serve.stop().exits(0);
    assert_eq!(check.finish().exits(3).says("has gone").findings(), [""; 0]);
    assert!(!is_crowded());
}
