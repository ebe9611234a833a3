use super::*;

fn merge(postgres: &str, scenario: &str, allow_remote: bool) -> Result<Settings, Failure> {
    let options = Options {
        postgres: vec![postgres.into()],
        scenario: vec![scenario.into()],
        allow_remote,
        ..Options::default()
    };
    Settings::merge(options, Config::default(), vec![], Environment::default())
}

#[test]
fn writer_refuses_a_remote_server_unless_allowed() {
    for remote in [
        "postgres://u@db.example.com/x",
        "postgres://u@203.0.113.9/x",
        "host=localhost hostaddr=203.0.113.9 user=u",
        "postgres://u@localhost/x?host=db.example.com",
    ] {
        assert!(
            matches!(merge(remote, "writer", false), Err(Failure::Usage(message)) if message.contains("--allow-remote")),
            "{remote}"
        );
        assert!(merge(remote, "writer", true).is_ok());
        assert!(merge(remote, "none", false).is_ok());
    }
    for local in
        ["postgres://u@localhost/x", "postgres://u@127.0.0.2/x", "postgres://u@[::1]/x", "postgres://u@/x?host=/tmp"]
    {
        assert!(merge(local, "writer", false).is_ok(), "{local}");
    }
}

#[test]
fn a_remote_broker_is_refused_only_if_records_would_be_written_to_it() {
    let merge = |write_through| {
        let options =
            Options { kafka: vec!["localhost:1,kafka.example.com:1".into()], write_through, ..Options::default() };
        Settings::merge(options, Config::default(), vec![], Environment::default())
    };
    assert_eq!(format!("{:?}", merge(false).unwrap().scenarios), "[siblings, flood, shuffle, slow, late-join, lag]");
    assert!(matches!(merge(true), Err(Failure::Usage(message)) if message.contains("--allow-remote")));
}

#[test]
fn a_misspelt_scenario_gets_the_nearest_name() {
    assert_eq!(
        scenarios(&["writter".into()]).unwrap_err().to_string(),
        "unknown scenario `writter`; did you mean `writer`?"
    );
}

#[test]
fn durations_are_read_as_people_write_them() {
    for text in ["500ms", "0.5s", "500 ms"] {
        assert_eq!(duration("timeout", text).unwrap(), Duration::from_millis(500));
    }
    assert_eq!(duration("timeout", "2 s").unwrap(), Duration::from_secs(2));
    assert!(duration("timeout", "5").is_err());
}
