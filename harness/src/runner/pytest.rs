//! Offers a plugin to pytest through its module path, wherever in the command pytest is.
//!
//! It is offered as an installed package and not demanded with `-p`, so a script that replaces the
//! module path loses the plugin and nothing else.

use std::fs;
use std::io;

use super::{HookTarget, Runner};

const MODULE: &str = "cotenant_pytest";

pub(super) const RUNNER: Runner = Runner { commands: &["pytest"], hook };

fn hook(HookTarget { command, environment, directory }: &mut HookTarget<'_>) -> io::Result<()> {
    let directory = directory.join("python");
    let package = directory.join(format!("{MODULE}-1.dist-info"));
    fs::create_dir_all(&package)?;
    fs::write(package.join("METADATA"), format!("Metadata-Version: 2.1\nName: {MODULE}\nVersion: 1\n"))?;
    fs::write(package.join("entry_points.txt"), format!("[pytest11]\n{MODULE} = {MODULE}\n"))?;
    fs::write(directory.join(format!("{MODULE}.py")), include_str!("hooks/cotenant_pytest.py"))?;
    fs::write(directory.join("cotenant_sleeps.py"), include_str!("hooks/cotenant_sleeps.py"))?;
    let directory = directory.to_string_lossy();
    environment.append("PYTHONPATH", ':', &directory);
    if environment.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD").is_some()
        && command.iter().any(|word| word.ends_with("pytest"))
    {
        environment.append("PYTEST_PLUGINS", ',', MODULE);
    }
    // The plugin takes this as the sign of a pytest that a test has started.
    environment.set("PYTEST_CURRENT_TEST", "");
    // The command may set the variable itself, as in `env PYTHONPATH=src pytest`.
    let is_assignment =
        |argument: &&mut String| argument.starts_with("PYTHONPATH=") && !argument.contains(char::is_whitespace);
    for assignment in command.iter_mut().filter(is_assignment) {
        *assignment = format!("{assignment}:{directory}");
    }
    Ok(())
}
