//! The prebuilt packages, around the binary under test. packaging/verify tries the wheel, which takes a build of its own.

use cotenant_tests::fixtures::action_step;
use cotenant_tests::{Cotenant, binary, suite};

#[test]
fn the_npm_package_installs_and_the_action_downloads_the_archive() {
    let cotenant = Cotenant::default().file("package.json", "{}").file("download.sh", &action_step("download"));
    let assemble = suite("../../packaging/assemble");
    cotenant.directly(&["strip", "-o", "stripped", binary().to_str().unwrap()]);
    cotenant.directly(&[assemble.to_str().unwrap(), "./stripped", "dist"]);

    let install = "npm install --silent --offline --save-dev ./dist/*.tgz; npm ci --silent --offline; \
        npx --offline cotenant --version; npx --offline cotenant check 2>/dev/null || echo $?; ls node_modules";
    let said = cotenant.directly(&["sh", "-ec", install]);
    assert_eq!(said, format!("cotenant {}\n2\ncotenant", env!("CARGO_PKG_VERSION")));
    assert_eq!(cotenant.read("package-lock.json").matches("node_modules/").count(), 1);

    let download = r#"export RUNNER_TEMP=$PWD GITHUB_OUTPUT=$PWD/output
        step() { RELEASE=file://$PWD/$1 bash -eo pipefail download.sh >/dev/null 2>&1; }
        step none; [ ! -e output ]
        step dist; cat output; cotenant/bin/cotenant --version
        echo broken >>dist/*.tar.gz; step dist || echo refused"#;
    let said = cotenant.directly(&["bash", "-ec", download]);
    assert!(said.starts_with("found=true\ncotenant ") && said.ends_with("refused"), "{said}");
}
