//! What a team copies is valid: the action, the recipes, the schemas, the completions and the manual's config.

use cotenant_tests::fixtures::{action_step, pytest};
use cotenant_tests::{Cotenant, binary, suite};

fn at_root() -> Cotenant {
    Cotenant::default().within(suite("../.."))
}

#[test]
fn the_workflows_pass_actionlint_and_their_schemas() {
    let root = at_root();
    root.directly(&["check-jsonschema", "--builtin-schema", "vendor.github-actions", "action.yml"]);
    root.directly(&["check-jsonschema", "--builtin-schema", "vendor.gitlab-ci", "docs/recipes/gitlab-ci.yml"]);
    root.directly(&[
        "actionlint",
        "docs/recipes/github.yml",
        "docs/recipes/github-shards.yml",
        ".github/workflows/ci.yml",
        ".github/workflows/release.yml",
    ]);
    // As a local action, its inputs are checked too.
    let read = |name: &str| std::fs::read_to_string(suite("../..").join(name)).unwrap();
    let mut repository = Cotenant::default().file("action.yml", &read("action.yml"));
    for name in ["github.yml", "github-shards.yml"] {
        let workflow = read(&format!("docs/recipes/{name}")).replace("OWNER/cotenant@main", "./");
        repository = repository.file(&format!(".github/workflows/{name}"), &workflow);
    }
    repository.directly(&["sh", "-c", "git init -q && actionlint"]);
}

/// A suite, with the script of the action's main step as `step.sh`.
fn with_the_action(tests: &str) -> Cotenant {
    let cotenant = pytest(tests);
    let cotenant = cotenant
        .file("step.sh", &action_step("run"))
        .file("cotenant/bin/.keep", "")
        .env("RUNNER_TEMP", ".")
        .env("GITHUB_OUTPUT", "output");
    std::os::unix::fs::symlink(binary(), cotenant.path("cotenant/bin/cotenant")).unwrap();
    cotenant
}

#[test]
fn each_job_of_a_matrix_has_its_own_artifact_and_a_cached_binary_fits_its_c_library() {
    let action = std::fs::read_to_string(suite("../../action.yml")).unwrap();
    assert!(action.lines().any(|line| line.contains("default: cotenant$") && line.contains("strategy.job-index")));
    let cotenant = Cotenant::default().file("step.sh", &action_step("source")).file("action/Cargo.lock", "");
    let steps = r#"mkdir bin action/proxy action/scenarios action/harness
        for version in 2.31 2.39; do
            echo "echo glibc $version" >bin/getconf; chmod +x bin/getconf
            PATH=$PWD/bin:$PATH GITHUB_ACTION_PATH=action GITHUB_OUTPUT=$PWD/output bash -eo pipefail step.sh
        done; grep ^binary= output | sort -u | wc -l"#;
    assert_eq!(cotenant.directly(&["sh", "-ec", steps]), "2");
}

#[test]
fn the_actions_own_script_checks_shards_and_merges_them() {
    let cotenant = with_the_action("def test_flawed(): assert count() == 0\n");
    let steps = r#"for i in 1 2; do INPUT_COMMAND='pytest -k "flawed or other"' INPUT_OPTIONS='--scenario writer
            --seed 1' INPUT_SHARD=$i/2 INPUT_OUT="shards/$i" bash -eo pipefail step.sh; done
        INPUT_MERGE='shards/*' INPUT_OUT=merged bash -eo pipefail step.sh >/dev/null; echo "exit $?""#;
    assert!(cotenant.directly(&["sh", "-c", steps]).ends_with("exit 1"));
    assert!(cotenant.read("shards/1/report.json").contains(r#""seed": 1,"#));
    assert!(cotenant.read("output").ends_with("verdict=findings\n"));
}

#[test]
fn the_published_schemas_are_current_and_the_manuals_config_fits() {
    for name in ["report", "config"] {
        let published = std::fs::read_to_string(suite(&format!("../../docs/schemas/{name}.json"))).unwrap();
        assert!(
            Cotenant::default().run(&format!("report schema {name}"), &[]).exits(0).output == published,
            "run `cotenant report schema {name}` anew"
        );
    }
    let manual = std::fs::read_to_string(suite("../../docs/reference.md")).unwrap();
    let examples: String = manual.split("```toml").skip(1).filter_map(|block| block.split("```").next()).collect();
    let cotenant = Cotenant::default().file("cotenant.toml", &examples);
    cotenant.directly(&[
        "check-jsonschema",
        "--schemafile",
        suite("../../docs/schemas/config.json").to_str().unwrap(),
        "cotenant.toml",
    ]);
    cotenant.run("clean", &[]).exits(0);
}

#[test]
fn completions_the_man_page_and_help_cover_the_commands() {
    let cotenant = Cotenant::default();
    let cotenant = cotenant.file("bash", &Cotenant::default().run("completions bash", &[]).exits(0).output);
    let complete = "source ./bash; COMP_WORDS=(cotenant check --sha); COMP_CWORD=2; _cotenant cotenant --sha check; echo $COMPREPLY";
    assert_eq!(cotenant.directly(&["bash", "-c", complete]), "--shard");
    assert!(!cotenant.run("completions zsh", &[]).exits(0).says("merge").output.contains("go-exec"));
    cotenant.run("man", &[]).exits(0).says(".TH cotenant 1").says("COTENANT REPLAY").says(r"\-\-allow\-remote");
    for command in ["", "check", "run", "review", "replay", "clean", "report"] {
        cotenant.run(&format!("{command} --help"), &[]).exits(0).says("Examples:");
    }
}
