//! The programs that the suites are written for.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

static PATH: LazyLock<String> = LazyLock::new(|| {
    let install = concat!(env!("CARGO_MANIFEST_DIR"), "/install");
    output_of(Command::new("bash").arg(install).args(group()).stderr(Stdio::inherit()))
});

/// The group of tests that this program is, such as `core`. A benchmark is none.
pub fn group() -> Option<String> {
    let program = std::env::current_exe().unwrap();
    let (name, _hash) = program.file_name()?.to_str()?.rsplit_once('-')?;
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("main.rs").exists().then(|| name.into())
}

/// Where tests/install has put something, such as `kafka`, whose jars are in its `libs`.
pub fn installed(name: &str) -> String {
    format!("{}/{name}", PATH.split_once("/python/bin:").unwrap().0)
}

/// pytest's plugins are much of the time that a short run of it takes.
pub(crate) const UNUSED_PLUGINS: &str =
    "-p no:cacheprovider -p no:unraisableexception -p no:pytest_postgresql -p no:anyio";
const SELDOM_USED_PLUGINS: &str =
    "-p no:xdist -p no:xdist.looponfail -p no:pytest_cov -p no:django -p no:rerunfailures";

/// A command that finds the installed tools, and none of the developer's own servers.
pub fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if ["PG", "POSTGRES", "DATABASE_", "DB_", "TEST_D", "KAFKA_", "SPRING_", "DOCKER_", "GITHUB_"]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
        {
            command.env_remove(name);
        }
    }
    command.env("PYTEST_ADDOPTS", format!("{UNUSED_PLUGINS} {SELDOM_USED_PLUGINS}"));
    command.env("MAVEN_OPTS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    command.env("PATH", &*PATH).env("PYTHONDONTWRITEBYTECODE", "1").stdin(Stdio::null());
    command
}

/// What a command printed. It must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed:\n{printed}{errors}");
    printed.trim().into()
}
