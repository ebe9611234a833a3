//! Loads a plugin into pytest through its environment.

use std::io;
use std::path::Path;

use crate::environment::Environment;

const MODULE: &str = "cotenant_pytest";

pub fn hook(command: &mut [String], environment: &mut Environment, directory: &Path) -> io::Result<()> {
    if !runs_pytest(command) {
        return Ok(());
    }
    let directory = directory.join("python");
    std::fs::create_dir_all(&directory)?;
    std::fs::write(directory.join(format!("{MODULE}.py")), include_str!("cotenant_pytest.py"))?;
    let directory = directory.to_string_lossy();
    environment.append("PYTHONPATH", ':', &directory);
    environment.append("PYTEST_ADDOPTS", ' ', &format!("-p {MODULE}"));
    // The plugin takes this as the sign of a pytest that a test has started.
    environment.set("PYTEST_CURRENT_TEST", "");
    for assignment in command.iter_mut().filter(|argument| is_path_assignment(argument)) {
        *assignment = format!("{assignment}:{directory}");
    }
    Ok(())
}

/// A plugin that cannot be imported would stop pytest, so a script that may replace the module
/// path, or a Python that ignores it, is left unhooked.
fn runs_pytest(command: &[String]) -> bool {
    let mut words = command.iter().flat_map(|argument| argument.split_whitespace());
    let hides_plugin = |argument: &String| {
        (argument.contains("PYTHONPATH") && !is_path_assignment(argument)) || matches!(&**argument, "-I" | "-E" | "tox")
    };
    words.any(|word| matches!(word.rsplit('/').next(), Some("pytest" | "py.test" | "pytest-3" | "-mpytest")))
        && !command.iter().any(hides_plugin)
}

/// As an argument of `env`.
fn is_path_assignment(argument: &str) -> bool {
    argument.starts_with("PYTHONPATH=") && !argument.contains(char::is_whitespace)
}

#[cfg(test)]
mod tests {
    #[test]
    fn pytest_is_recognised_behind_launchers() {
        let runs = |line| super::runs_pytest(&shlex::split(line).unwrap());
        assert!(
            [
                ".venv/bin/pytest -x",
                "python3 -m pytest",
                "uv run pytest",
                "env PYTHONPATH=src pytest",
                "sh -c 'cd a && pytest'"
            ]
            .into_iter()
            .all(runs)
        );
        assert!(
            !["make test", "sh -c 'PYTHONPATH=src pytest'", "python -I -m pytest", "cat pytest.ini"]
                .into_iter()
                .any(runs)
        );
    }
}
