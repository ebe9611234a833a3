//! Runs the binary as a user would, and reads what it leaves.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

use crate::tools::group;
use crate::{Database, Kafka, is_flawed, output_of, tool};

const REPORT: &str = "cotenant.out/report.json";
/// Far more than any test's command needs, even with every core busy.
const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// Built in the profile of the caller.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics", "--workspace", "--bins"]);
        // With a test among the targets, cargo picks the same features as it did for `cargo test`, and reuses its work.
        if let Some(group) = group() {
            cargo.args(["--test", &group]);
        }
        // What cargo sets for a test would make build scripts run again.
        std::env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
            .for_each(|(name, _)| {
                cargo.env_remove(name);
            });
        cargo
            .args((!cfg!(debug_assertions)).then_some("--release"))
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .stderr(Stdio::inherit());
        let executable = |line| serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(PathBuf::from);
        let messages = output_of(&mut cargo);
        messages.lines().filter_map(executable).find(|path| path.ends_with("cotenant")).expect("cargo built no binary")
    });
    &BINARY
}

/// A working directory, an output directory and an environment that last over several commands.
pub struct Cotenant {
    pub scratch: TempDir,
    directory: PathBuf,
    environment: BTreeMap<String, String>,
    /// What the binary is started through.
    launcher: Vec<String>,
    is_in_place: bool,
}

pub struct Running<'a> {
    pub child: Child,
    cotenant: &'a Cotenant,
    output: tempfile::NamedTempFile,
    /// When an earlier command wrote the report that was there at the start.
    earlier_report: Option<SystemTime>,
}

pub struct Finished {
    pub code: Option<i32>,
    /// Standard output and error together.
    pub output: String,
    /// Null if this command wrote none.
    pub report: Value,
}

impl Default for Cotenant {
    fn default() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self {
            directory: scratch.path().into(),
            scratch,
            environment: BTreeMap::new(),
            launcher: vec![binary().display().to_string()],
            is_in_place: false,
        }
    }
}

impl Cotenant {
    pub fn on(database: &Database<'_>) -> Self {
        Self::default().env("DATABASE_URL", &database.url())
    }

    /// Its topics and groups have a prefix of their own, in `PREFIX`.
    pub fn on_kafka(kafka: &Kafka) -> Self {
        let cotenant = Self::default().env("KAFKA_BROKERS", &kafka.brokers);
        let prefix = cotenant.prefix();
        cotenant.env("PREFIX", &prefix)
    }

    /// With both servers, in one of the suites' directories.
    pub fn on_both(language: &str) -> Self {
        Self::on_kafka(Kafka::shared())
            .env("DATABASE_URL", &Database::for_suites().url())
            .within(crate::suite(language))
    }

    pub fn prefix(&self) -> String {
        self.scratch.path().file_name().unwrap().to_string_lossy().replace('.', "")
    }

    /// A program with the same environment, and no cotenant.
    pub fn beside(&self, command: &[&str]) -> Command {
        let mut program = tool(command[0]);
        program.args(&command[1..]).current_dir(&self.directory).envs(&self.environment);
        program
    }

    #[track_caller]
    pub fn directly(&self, command: &[&str]) -> String {
        output_of(&mut self.beside(command))
    }

    /// Makes a repository of the directory, with one commit. Git ignores what pytest leaves, and the file `ran`.
    pub fn commit_all(&self) {
        let commit = "git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm base";
        fs::write(self.path(".gitignore"), ".pytest_cache\n__pycache__\nran\n").unwrap();
        self.directly(&["sh", "-ec", &format!("git init -q; git add -A; {commit}")]);
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    /// pytest also loads the plugins for workers, coverage, Django and reruns.
    pub fn with_pytest_plugins(self) -> Self {
        self.env("PYTEST_ADDOPTS", crate::tools::UNUSED_PLUGINS)
    }

    /// Root keeps its id, for the sake of the tools in its home, and loses every capability.
    pub fn without_privileges(mut self) -> Self {
        if output_of(Command::new("id").arg("-u")) == "0" {
            self.launcher.splice(..0, ["setpriv", "--bounding-set=-all", "--inh-caps=-all"].map(String::from));
        }
        self
    }

    /// Every command gets `--in-place`.
    pub fn in_place(self) -> Self {
        Self { is_in_place: true, ..self }
    }

    pub fn within(self, directory: PathBuf) -> Self {
        Self { directory, ..self }
    }

    /// Writes a file in the scratch directory.
    pub fn file(self, name: &str, contents: &str) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is the subcommand and its options, split at spaces. `command` comes after `--`.
    pub fn run(&self, line: &str, command: &[&str]) -> Finished {
        self.start(line, command).finish()
    }

    pub fn start(&self, line: &str, command: &[&str]) -> Running<'_> {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(output.path()).unwrap();
        let mut cotenant = tool(&self.launcher[0]);
        cotenant
            .args(&self.launcher[1..])
            .args(line.split_whitespace())
            .args(self.is_in_place.then_some("--in-place"))
            .current_dir(&self.directory)
            .envs(&self.environment)
            .stdout(file())
            .stderr(file());
        if self.directory != self.scratch.path() {
            cotenant.args([OsStr::new("--out"), self.path("cotenant.out").as_ref()]);
        }
        cotenant.args((!command.is_empty()).then_some("--")).args(command);
        let earlier_report = self.report_written();
        Running { child: cotenant.spawn().unwrap(), cotenant: self, output, earlier_report }
    }

    fn report_written(&self) -> Option<SystemTime> {
        Some(fs::metadata(self.path(REPORT)).ok()?.modified().unwrap())
    }

    /// Runs a shell script as the suite.
    pub fn shell(&self, line: &str, script: &str) -> Finished {
        self.run(line, &["sh", "-ec", &with_sql_function(script)])
    }

    pub fn start_shell(&self, line: &str, script: &str) -> Running<'_> {
        self.start(line, &["sh", "-ec", &with_sql_function(script)])
    }
}

/// In a script, `sql` sends each argument as a query on one connection.
fn with_sql_function(script: &str) -> String {
    format!(
        r#"sql() {{ for query; do shift; set -- "$@" -c "$query"; done; psql "$DATABASE_URL" -XAtq -v ON_ERROR_STOP=1 "$@"; }}; {script}"#
    )
}

impl Running<'_> {
    pub fn signal(&self, name: &str) {
        output_of(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.child.id())]));
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into()
    }

    fn ends_within(&mut self, limit: Duration) -> bool {
        let started = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            if started.elapsed() > limit {
                return false;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        true
    }

    pub fn finish(mut self) -> Finished {
        // Benchmarks are built for release. They may take hours, and polling would blur their times.
        if cfg!(debug_assertions) && !self.ends_within(DEADLINE) {
            // SIGTERM lets cotenant stop the suite and the servers that it started.
            self.signal("TERM");
            if !self.ends_within(Duration::from_secs(30)) {
                self.child.kill().unwrap();
            }
            panic!("cotenant did not end within {DEADLINE:?}:\n{}", self.output());
        }
        let code = self.child.wait().unwrap().code();
        let report = match fs::read(self.cotenant.path(REPORT)) {
            Ok(bytes) if self.cotenant.report_written() != self.earlier_report => {
                serde_json::from_slice(&bytes).unwrap()
            }
            _ => Value::Null,
        };
        Finished { code, output: self.output(), report }
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.output);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.output.contains(text), "no `{text}` in:\n{}", self.output);
        self
    }

    /// The report has `text` in a line like "table:t: the reason" for what was left alone.
    #[track_caller]
    pub fn spares(self, text: &str) -> Self {
        let line = |it: &Value| ["resource", "reason"].map(|field| it[field].as_str().unwrap()).join(": ");
        assert!(
            self.list("spared").iter().any(|it| line(it).contains(text)),
            "no `{text}` in {}",
            self.report["spared"]
        );
        self
    }

    #[track_caller]
    pub fn on_copies(self) -> Self {
        assert_eq!(self.report["servers"][0]["isolation"], "copy", "\n{}", self.output);
        self
    }

    /// The report and the terminal both give `why` as the reason.
    #[track_caller]
    pub fn in_place(self, why: &str) -> Self {
        let server = &self.report["servers"][0];
        let is_why = server["isolation_reason"].as_str().is_some_and(|reason| reason.contains(why));
        assert!(server["isolation"] == "in-place" && is_why, "not in place for `{why}`:\n{}", self.output);
        self.says(why)
    }

    pub fn list(&self, field: &str) -> &[Value] {
        self.report[field].as_array().unwrap_or_else(|| panic!("no {field} in the report:\n{}", self.output))
    }

    pub fn verdicts(&self) -> BTreeMap<&str, &str> {
        self.list("tests")
            .iter()
            .map(|test| (test["name"].as_str().unwrap(), test["verdict"].as_str().unwrap()))
            .collect()
    }

    /// A busy machine can put a pause into any test, which then has something delayed. That alone does not count here.
    #[track_caller]
    pub fn verdict_without_delays(&self, name: &str) -> &str {
        let test = self.list("tests").iter().find(|it| it["name"] == name).unwrap();
        let was_only_delayed = test["injected"].as_array().unwrap().iter().all(|it| it["scenario"] == "slow");
        if test["verdict"] == "survived" && was_only_delayed {
            "not-exercised"
        } else {
            test["verdict"].as_str().unwrap()
        }
    }

    #[track_caller]
    pub fn test(&self, name: &str) -> &Value {
        let found = self.list("tests").iter().find(|test| test["name"].as_str().unwrap().ends_with(name));
        found.unwrap_or_else(|| panic!("no test called {name}:\n{}", self.output))
    }

    /// The report and the terminal both give `why` as the reason.
    #[track_caller]
    pub fn is_unstable(self, name: &str, why: &str) -> Self {
        let test = self.test(name);
        let is_why = test["reason"].as_str().is_some_and(|reason| reason.contains(why));
        assert!(test["verdict"] == "unstable" && is_why, "{test}:\n{}", self.output);
        self.says(why)
    }

    #[track_caller]
    pub fn finding(&self, test: &str) -> &Value {
        let mut findings: Vec<_> = self.list("findings").iter().collect();
        findings.sort_by_key(|finding| finding["severity"] != "error");
        let found = findings.into_iter().find(|finding| finding["test"].as_str().unwrap().ends_with(test));
        found.unwrap_or_else(|| panic!("no finding for {test}:\n{}", self.output))
    }

    /// There are this many flawed tests, each caught as `kind`, and this many sound ones, each of which met the
    /// neighbour and never failed.
    #[track_caller]
    pub fn judges_rightly(self, kind: &str, flawed: usize, sound: usize) -> Self {
        self.judges_rightly_sparing(kind, flawed, sound, &[])
    }

    /// The same, but a neighbour must leave alone the sound tests that have one of `spared` in their names.
    #[track_caller]
    pub fn judges_rightly_sparing(self, kind: &str, flawed: usize, sound: usize, spared: &[&str]) -> Self {
        let verdicts = self.verdicts();
        for (test, verdict) in &verdicts {
            let is_spared = spared.iter().any(|part| test.to_lowercase().contains(part));
            let (found, expected) = match is_flawed(test) {
                true => (*verdict, "caught"),
                false if is_spared => (self.verdict_without_delays(test), "not-exercised"),
                false => (*verdict, "survived"),
            };
            assert_eq!(found, expected, "{test}:\n{}", self.output);
            assert!(!is_flawed(test) || self.finding(test)["kind"] == kind, "{test} is not {kind}:\n{}", self.output);
        }
        assert!(verdicts.values().any(|verdict| *verdict == "survived"), "no sound test was tried:\n{}", self.output);
        let caught = verdicts.keys().filter(|test| is_flawed(test)).count();
        assert_eq!((caught, verdicts.len() - caught), (flawed, sound), "\n{}", self.output);
        self.exits(i32::from(flawed > 0))
    }

    /// Each finding's kind, test and resource, in order. Most fixtures leak, so leaks are left out.
    pub fn findings(&self) -> Vec<String> {
        self.told(false)
    }

    pub fn leaks(&self) -> Vec<String> {
        self.told(true)
    }

    fn told(&self, leaks: bool) -> Vec<String> {
        let tell = |finding: &Value| {
            ["kind", "test", "resource"].map(|field| finding[field].as_str().unwrap_or("-")).join(" ")
        };
        let is_wanted = |finding: &&Value| (finding["kind"] == "leak") == leaks;
        let mut findings: Vec<_> = self.list("findings").iter().filter(is_wanted).map(tell).collect();
        findings.sort();
        findings
    }

    /// The tests that failed a `run`.
    pub fn failed(&self) -> Vec<&str> {
        self.list("tests")
            .iter()
            .filter(|test| test["failures"] != 0)
            .map(|test| test["name"].as_str().unwrap())
            .collect()
    }
}
