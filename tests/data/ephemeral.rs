//! Throwaway servers, and the demo that uses them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES};
use cotenant_tests::{Cotenant, binary, output_of, tool, wait_until};

use crate::clean_up::is_running;

const NOBODY: u32 = 65534;
const SETUP: &str = r#"setup = 'psql "$DATABASE_URL" -Xq -v ON_ERROR_STOP=1 -f schema.sql'"#;
/// Writes down the server's data directory and process id.
const NOTE_THE_SERVER: &str =
    r#"sql "SHOW data_directory" "SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)" >new; mv new server"#;

fn is_gone(cotenant: &Cotenant) -> bool {
    let server = std::fs::read_to_string(cotenant.path("server")).unwrap();
    let (data, pid) = server.split_once('\n').unwrap();
    !Path::new(data).parent().unwrap().exists() && !is_running(pid)
}

#[test]
fn it_stands_in_for_the_server_that_the_environment_names_and_leaves_nothing() {
    let cotenant =
        Cotenant::default().env("DATABASE_URL", "postgres://shop:sh0p-secret@127.0.0.1:1/shop_test?sslmode=require");
    let script =
        format!(r#"{NOTE_THE_SERVER}; sql "{}"; {COUNTS_ALL_NOTES}"#, NOTES.replace("TABLE", "TABLE IF NOT EXISTS"));
    cotenant.shell("check --postgres ephemeral", &script).exits(1).says("assumes it owns public.notes");
    assert!(is_gone(&cotenant));
}

#[test]
fn it_goes_however_cotenant_is_ended() {
    for signal in ["INT", "KILL"] {
        let cotenant = Cotenant::default();
        let script = format!("echo $$ >suite; {NOTE_THE_SERVER}; exec sleep 600");
        let running = cotenant.start_shell("check --postgres ephemeral", &script);
        wait_until("the suite has started", || cotenant.path("server").exists());
        assert!(!is_gone(&cotenant));
        running.signal(signal);
        running.finish();
        wait_until("all has gone", || is_gone(&cotenant) && !is_running(cotenant.read("suite").trim()));
        cotenant.run("clean", &[]).exits(0);
    }
}

#[test]
fn clean_removes_the_directories_that_outlive_a_crash_of_the_machine() {
    let cotenant = Cotenant::default();
    let running = cotenant.start_shell("check --postgres ephemeral", &format!("{NOTE_THE_SERVER}; exec sleep 600"));
    wait_until("the suite has started", || cotenant.path("server").exists());
    running.signal("KILL");
    running.finish();
    wait_until("the server has gone", || is_gone(&cotenant));
    let data = cotenant.read("server").lines().next().unwrap().to_string();
    // A directory is removed only if it still has cotenant's mark.
    std::fs::create_dir_all(&data).unwrap();
    std::fs::write(Path::new(&data).with_file_name(".cotenant-temporary"), "").unwrap();
    cotenant.run("clean", &[]).exits(0).says("temporary directories");
    assert!(is_gone(&cotenant));
}

#[test]
fn set_up_runs_once_and_every_run_starts_from_it() {
    let cotenant = Cotenant::default()
        .file("schema.sql", &format!("{NOTES}; INSERT INTO notes (author_id) VALUES ('seed')"))
        .file("cotenant.toml", SETUP);
    let script = r#"[ "$(sql "DELETE FROM notes WHERE author_id = 'seed' RETURNING author_id")" = seed ]
        sql "INSERT INTO notes (author_id) VALUES ('me')" "CREATE TABLE made_once ()""#;
    let check = cotenant.shell("check --postgres ephemeral", script).exits(0).says("1 survived");
    assert!(check.report["servers"][0]["ephemeral"] == true && check.report["servers"][0]["version"].is_string());
    assert!(
        ["startup_s", "tests_s", "injection_s", "cleanup_s"]
            .iter()
            .all(|part| check.report["time"][part].as_f64() > Some(0.0)),
        "{}",
        check.report["time"]
    );
    assert!(cotenant.read("cotenant.out/logs/000-postgres.log").contains("ready to accept"));
    cotenant
        .file("schema.sql", "CREATE NONSENSE")
        .shell("check --postgres ephemeral", script)
        .exits(3)
        .says("NONSENSE");
}

#[test]
fn two_checks_at_once_do_not_meet() {
    let meeting = tempfile::tempdir().unwrap();
    let checks =
        ["a", "b"].map(|name| Cotenant::default().env("NAME", name).env("MEETING", meeting.path().to_str().unwrap()));
    let script = format!(
        r#"{NOTE_THE_SERVER}; sql "{NOTES}"; echo "$PGPASSWORD" >"$MEETING/$NAME"
        until [ -s "$MEETING/a" ] && [ -s "$MEETING/b" ]; do sleep 0.05; done; {COUNTS_ALL_NOTES}"#
    );
    let running =
        checks.each_ref().map(|check| check.start_shell("check --postgres ephemeral --scenario none", &script));
    for run in running {
        run.finish().exits(0);
    }
    let [a, b] = ["a", "b"].map(|name| std::fs::read_to_string(meeting.path().join(name)).unwrap());
    assert!(a != b && checks.iter().all(is_gone));
}

#[test]
fn an_ordinary_user_without_postgres_gets_one_fetched() {
    let home = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::set_permissions(home.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let copy = home.path().join("cotenant");
    // A file that this process had open for writing could be busy in a sibling test's fork.
    output_of(tool("cp").arg(binary()).arg(&copy));
    let mut demo = tool(&copy);
    demo.arg("demo")
        .current_dir(home.path())
        .env("HOME", home.path())
        .env("TMPDIR", home.path())
        .env("COTENANT_IGNORE_INSTALLED", "1");
    // Without Java, the demo does what it can.
    std::fs::create_dir(home.path().join("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/false", home.path().join("bin/java")).unwrap();
    demo.env("JAVA_HOME", home.path()).env_remove("XDG_CACHE_HOME").env_remove("MAMBA_ROOT_PREFIX");
    if home.path().metadata().unwrap().uid() == 0 {
        demo.uid(NOBODY).gid(NOBODY);
    }
    let output = output_of(&mut demo);
    assert!(output.contains("needs Java 17") && output.contains("As expected"), "{output}");
    assert!(home.path().join(".cache/cotenant/postgres").is_dir());
    assert!(
        std::fs::read_dir(home.path()).unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with("cotenant-"))
    );
}
