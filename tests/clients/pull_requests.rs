//! The action's own script, on a push and then on a pull request, with each language's usual runner.

use cotenant_tests::fixtures::{NOTES, action_step};
use cotenant_tests::{Cotenant, Database, binary, suite};
use serde_json::Value;

/// The base branch has moved on since the event's base, by a change to every file, and the job has only the merge.
const EVENTS: &str = r#"
    export RUNNER_TEMP=$PWD GITHUB_OUTPUT=$PWD/output INPUT_OUT=cotenant.out INPUT_OPTIONS="--scenario 'writer' --neighbours anyone"
    git() { command git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false "$@"; }
    job() { rm -rf job; git clone -q --depth=1 "file://$PWD/origin" job; mkdir job/cotenant.out; cp rehearsal.json job/cotenant.out || :; cd job; }
    cd origin; git init -qb main; git config uploadpack.allowAnySHA1InWant true; git commit -qm first --allow-empty
    stale=$(git rev-parse HEAD); git add -A; git commit -qm base; cd ..
    (job; INPUT_OPTIONS='--scenario none' bash -eo pipefail ../step.sh; cp cotenant.out/rehearsal.json ..) >push.log 2>&1
    cd origin; git checkout -qb topic; eval "$EDIT"; git add -A; git commit -qm change
    git checkout -q main; git merge -q --no-ff --no-edit topic; cd ..
    job 2>/dev/null; BASE=$stale BRANCH_TIP=$(git -C ../origin rev-parse topic) bash -eo pipefail ../step.sh 2>&1 || echo "exit $?""#;

fn repository(files: &[(&str, &str)]) -> Cotenant {
    let cotenant = Cotenant::on(&Database::new(NOTES)).file("step.sh", &action_step("run"));
    let cotenant =
        cotenant.file("cotenant/bin/.keep", "").file("origin/.gitignore", "build\ntarget\n.gradle\n.coverage\n");
    std::os::unix::fs::symlink(binary(), cotenant.path("cotenant/bin/cotenant")).unwrap();
    files.iter().fold(cotenant, |cotenant, (name, text)| cotenant.file(&format!("origin/{name}"), text))
}

/// The `edit` makes one test count the whole table. Another has always done so, and is none of the change's business.
#[track_caller]
fn catches_only_the_changed_test(cotenant: Cotenant, command: &str, edit: &str) {
    let cotenant = cotenant.env("INPUT_COMMAND", command).env("EDIT", edit);
    let output = cotenant.directly(&["bash", "-ec", EVENTS]);
    let report: Value = serde_json::from_str(&cotenant.read("job/cotenant.out/report.json")).unwrap();
    let [test] = &report["tests"].as_array().unwrap()[..] else { panic!("{}{output}", cotenant.read("push.log")) };
    let is_right = test["name"].as_str().unwrap().to_lowercase().ends_with("changed") && test["verdict"] == "caught";
    assert!(is_right && output.ends_with("exit 1"), "{output}");
    let rehearsals = report["runs"].as_array().unwrap().iter().filter(|run| run["label"] == "rehearsal");
    assert!(rehearsals.count() == 1 && !output.contains("rehearsal 2 passed"), "{output}");
}

#[test]
fn pytest_with_a_threshold_of_coverage() {
    let store = r#"import os, psycopg
class Store:
    def count(self, sql):
        return psycopg.connect(os.environ["DATABASE_URL"]).execute(sql).fetchone()[0]
    def mine(self):
        return self.count("SELECT count(*) FROM notes WHERE id = 0")
    def all(self):
        return self.count("SELECT count(*) FROM notes")
"#;
    let tests = "from store import Store\ndef test_changed():\n    assert getattr(Store(), 'mi' + 'ne')() == 0\n\
        def test_other():\n    assert Store().all() == 0\n";
    let cotenant = repository(&[("store.py", store), ("test_store.py", tests)]).with_pytest_plugins();
    let edit = "sed -i.old 's/ WHERE id = 0//' store.py; rm store.py.old";
    catches_only_the_changed_test(cotenant, "pytest --cov=store --cov-fail-under=100", edit);
}

#[test]
fn go() {
    let store = r#"package store
import ("database/sql"; "os"; _ "github.com/lib/pq")
type Store struct{}
func count(query string) (n int) {
	db, _ := sql.Open("postgres", os.Getenv("DATABASE_URL")+"?sslmode=disable")
	if err := db.QueryRow(query).Scan(&n); err != nil { panic(err) }
	return n
}
func (Store) Mine() int {
	return count("SELECT count(*) FROM notes WHERE id = 0")
}
func (Store) All() int {
	return count("SELECT count(*) FROM notes")
}
"#;
    let tests = "package store\nimport \"testing\"\nfunc TestChanged(t *testing.T) {\n\tif (Store{}).Mine() != 0 { t.Fail() }\n}\n\
        func TestOther(t *testing.T) {\n\tif (Store{}).All() != 0 { t.Fail() }\n}\n";
    let [module, sums] = ["go/go.mod", "go/go.sum"].map(|name| std::fs::read_to_string(suite(name)).unwrap());
    let files = [("store.go", store), ("store_test.go", tests), ("go.mod", &module), ("go.sum", &sums)];
    let edit = "sed -i.old 's/ WHERE id = 0//' store.go; rm store.go.old";
    catches_only_the_changed_test(repository(&files), "go test ./...", edit);
}

#[test]
fn node() {
    let store = r#"const { Pool } = require("pg");
const pool = new Pool({ connectionString: process.env.DATABASE_URL, allowExitOnIdle: true });
module.exports = {
  async mine() {
    return (await pool.query("SELECT FROM notes WHERE id = 0")).rowCount;
  },
  async all() {
    return (await pool.query("SELECT FROM notes")).rowCount;
  },
};
"#;
    let tests = r#"const test = require("node:test"), assert = require("node:assert"), store = require("./store.cjs");
test("changed", async () => assert.equal(await store.mine(), 0));
test("other", async () => assert.equal(await store.all(), 0));
"#;
    let cotenant = repository(&[("store.cjs", store), ("store.test.cjs", tests)]);
    let cotenant = cotenant.env("NODE_PATH", suite("node/node_modules").to_str().unwrap());
    catches_only_the_changed_test(
        cotenant,
        "node --test",
        "sed -i.old 's/ WHERE id = 0//' store.cjs; rm store.cjs.old",
    );
}

/// One test, which asserts that `query` counts nothing.
fn java_class(name: &str, query: &str) -> String {
    format!(
        r#"class {name}Test {{
    @org.junit.jupiter.api.Test
    void {name}() throws Exception {{
        var url = java.net.URI.create(System.getenv("DATABASE_URL"));
        var login = url.getUserInfo().split(":", 2);
        var address = "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath();
        try (var db = java.sql.DriverManager.getConnection(address, login[0], login[1])) {{
            org.junit.jupiter.api.Assertions.assertFalse(db.createStatement().executeQuery("{query}").next());
        }}
    }}
}}
"#
    )
}

fn java_project(files: &[(&str, &str)], [changed, other]: [&str; 2]) -> (Cotenant, String) {
    let paths = [format!("{changed}src/test/java/ChangedTest.java"), format!("{other}src/test/java/OtherTest.java")];
    let classes = [java_class("Changed", "SELECT FROM notes WHERE id = 0"), java_class("Other", "SELECT FROM notes")];
    let mut all = Vec::from_iter(paths.iter().zip(&classes).map(|(path, class)| (&**path, &**class)));
    all.extend(files);
    (repository(&all), format!("sed -i.old 's/ WHERE id = 0//' {0}; rm {0}.old", paths[0]))
}

#[test]
fn maven() {
    let project = std::fs::read_to_string(suite("jdbc/pom.xml")).unwrap();
    let (cotenant, edit) = java_project(&[("pom.xml", &project)], ["", ""]);
    catches_only_the_changed_test(cotenant, "mvn --offline --batch-mode test", &edit);
}

/// The module that is tested first has none of the selected tests.
#[test]
fn gradle_with_two_modules() {
    let build = format!(
        "subprojects {{ apply plugin: 'java'; dependencies {{ testImplementation fileTree('{}') }}\n\
         test {{ useJUnitPlatform(); jvmArgs '-XX:TieredStopAtLevel=1' }} }}",
        suite("jdbc/target/dependency").display()
    );
    let properties = std::fs::read_to_string(suite("jdbc/gradle.properties")).unwrap();
    let files =
        [("build.gradle", &*build), ("settings.gradle", "include 'a', 'b'"), ("gradle.properties", &properties)];
    let (cotenant, edit) = java_project(&files, ["b/", "a/"]);
    let home = cotenant.path("gradle").display().to_string();
    catches_only_the_changed_test(cotenant.env("GRADLE_USER_HOME", &home), "gradle --offline test", &edit);
}

#[test]
fn a_new_package_that_does_not_build_is_not_overlooked() {
    let test = "package a\nimport (\"os\"; \"os/exec\"; \"testing\")\n\
        func TestOld(t *testing.T) { exec.Command(\"psql\", os.Getenv(\"DATABASE_URL\"), \"-c\", \"TABLE notes\").Run() }\n";
    let cotenant = Cotenant::on(&Database::new(NOTES)).file("go.mod", "module it\ngo 1.21\n").file("a/a_test.go", test);
    cotenant.commit_all();
    cotenant.run("check --scenario none", &["go", "test", "./..."]).exits(0);
    let cotenant =
        cotenant.file("b/b_test.go", "package b\nimport \"testing\"\nfunc TestNew(t *testing.T) { missing() }\n");
    cotenant.run("check --changed HEAD", &["go", "test", "./..."]).exits(4).says("build failed");
}
