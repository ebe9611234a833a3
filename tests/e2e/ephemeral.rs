//! Throwaway servers, and the demo that uses them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

use cotenant_tests::{Cotenant, binary, output_of, tool, wait_until};

use crate::clean_up::is_running;
use crate::{COUNTS_ALL_NOTES, NOTES};

const NOBODY: u32 = 65534;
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
        let running = cotenant.start_shell("check --postgres ephemeral", &format!("{NOTE_THE_SERVER}; exec sleep 600"));
        wait_until("the suite has started", || cotenant.path("server").exists());
        assert!(!is_gone(&cotenant));
        running.signal(signal);
        running.finish();
        wait_until("the server has gone", || is_gone(&cotenant));
    }
}

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let cotenant =
        Cotenant::default().env("DATABASE_URL", "postgres://u@127.0.0.1:1/x").file("cotenant.toml", "not = 'valid'");
    cotenant.run("demo", &[]).exits(0).says("CAUGHT  counts_the_whole_table  assumes it owns public.batch_lines");
    assert_eq!(std::fs::read_dir(cotenant.scratch.path()).unwrap().count(), 1);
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
    demo.env_remove("XDG_CACHE_HOME").env_remove("MAMBA_ROOT_PREFIX");
    if home.path().metadata().unwrap().uid() == 0 {
        demo.uid(NOBODY).gid(NOBODY);
    }
    assert!(output_of(&mut demo).contains("As expected"));
    assert!(home.path().join(".cache/cotenant/postgres").is_dir());
    assert!(
        std::fs::read_dir(home.path()).unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with("cotenant-"))
    );
}
