//! Offers hooks to pytest and unittest through Python's module path, wherever in the command they are.
//!
//! pytest's plugin is offered as an installed package and not demanded with `-p`, so a script that replaces the
//! module path loses the hooks and nothing else.
//!
//! coverage.py must not count the hooks, so they are compiled under names such as `<cotenant_feed>`, which it skips.

use std::fs;
use std::io;

use super::{HookTarget, Runner};

const MODULE: &str = "cotenant_pytest";
/// No module can have this name. `sitecustomize.py` knows it too.
const SOURCES: &str = "cotenant-sources";
/// What Python finds in place of each hook. Once `sitecustomize` has run, it loads the others without this.
const STUB: &str = r#"import os as _os
with open(_os.path.join(_os.path.dirname(__file__), "{SOURCES}", __name__ + ".py"), "rb") as _source:
    exec(compile(_source.read(), "<" + __name__ + ">", "exec"))
"#;
const HOOKS: [(&str, &str); 7] = [
    ("cotenant_feed.py", include_str!("hooks/cotenant_feed.py")),
    ("cotenant_functions.py", include_str!("hooks/cotenant_functions.py")),
    ("cotenant_pytest.py", include_str!("hooks/cotenant_pytest.py")),
    ("cotenant_sites.py", include_str!("hooks/cotenant_sites.py")),
    ("cotenant_sleeps.py", include_str!("hooks/cotenant_sleeps.py")),
    ("cotenant_unittest.py", include_str!("hooks/cotenant_unittest.py")),
    ("sitecustomize.py", include_str!("hooks/sitecustomize.py")),
];

pub(super) const RUNNER: Runner = Runner {
    commands: &["pytest", "unittest", "manage.py test", "django-admin test", "django test"],
    variable: "PYTHONPATH",
    hook,
    obstacle: |_, _| None,
};

fn hook(HookTarget { command, environment, directory }: &mut HookTarget<'_>) -> io::Result<()> {
    let home = directory.join("python");
    let directory = home.join("site");
    let package = directory.join(format!("{MODULE}-1.dist-info"));
    fs::create_dir_all(&package)?;
    fs::write(package.join("METADATA"), format!("Metadata-Version: 2.1\nName: {MODULE}\nVersion: 1\n"))?;
    fs::write(package.join("entry_points.txt"), format!("[pytest11]\n{MODULE} = {MODULE}\n"))?;
    // A stub may run while coverage.py is on. That takes what is under this file for an installed package.
    fs::write(home.join("pyvenv.cfg"), "")?;
    fs::create_dir_all(directory.join(SOURCES))?;
    for (name, source) in HOOKS {
        fs::write(directory.join(name), STUB.replace("{SOURCES}", SOURCES))?;
        fs::write(directory.join(SOURCES).join(name), source)?;
    }
    let directory = directory.to_string_lossy();
    environment.append("PYTHONPATH", ':', &directory);
    if environment.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD").is_some()
        && command.iter().any(|word| word.ends_with("pytest"))
    {
        environment.append("PYTEST_PLUGINS", ',', MODULE);
    }
    // Any other value is the sign of a runner that one of the suite's tests has started.
    let outer_test = environment.get("PYTEST_CURRENT_TEST").unwrap_or_default().to_string();
    environment.set("COTENANT_OUTER_TEST", outer_test);
    // The command may set the variable itself, as in `env PYTHONPATH=src pytest`.
    let is_assignment =
        |argument: &&mut String| argument.starts_with("PYTHONPATH=") && !argument.contains(char::is_whitespace);
    for assignment in command.iter_mut().filter(is_assignment) {
        *assignment = format!("{assignment}:{directory}");
    }
    Ok(())
}
