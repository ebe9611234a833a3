//! Loads hooks into Node through its environment, for `node --test`, Jest, Vitest, Mocha and Playwright.

use std::io;

use super::{HookTarget, Runner};
use crate::support::environment::Environment;

const HOOKS: [(&str, &str); 14] = [
    ("start.cjs", include_str!("hooks/start.cjs")),
    ("preload.cjs", include_str!("hooks/preload.cjs")),
    ("feed.cjs", include_str!("hooks/feed.cjs")),
    ("awaited.cjs", include_str!("hooks/awaited.cjs")),
    ("call_sites.cjs", include_str!("hooks/call_sites.cjs")),
    ("functions.cjs", include_str!("hooks/functions.cjs")),
    ("sites.cjs", include_str!("hooks/sites.cjs")),
    ("sleeps.cjs", include_str!("hooks/sleeps.cjs")),
    ("node_test.cjs", include_str!("hooks/node_test.cjs")),
    ("jest.cjs", include_str!("hooks/jest.cjs")),
    ("jasmine.cjs", include_str!("hooks/jasmine.cjs")),
    ("mocha.cjs", include_str!("hooks/mocha.cjs")),
    ("vitest.cjs", include_str!("hooks/vitest.cjs")),
    ("playwright.cjs", include_str!("hooks/playwright.cjs")),
];

pub(super) const RUNNER: Runner = Runner {
    commands: &["node --test", "jest", "vitest", "mocha", "playwright test"],
    variable: "NODE_OPTIONS",
    hook,
    obstacle,
};

fn obstacle(line: &str, _: &Environment) -> Option<String> {
    let has = |option: &str, value: &str| line.replace('=', " ").contains(&format!("{option} {value}"));
    if has("test-isolation", "none") {
        return Some("`node --test` is not followed with --test-isolation=none. Leave that option out.".into());
    }
    has("--env-mode", "strict")
        .then(|| "Turborepo's --env-mode=strict keeps the hooks from the tests. Leave that option out.".into())
}

fn hook(HookTarget { environment, directory, .. }: &mut HookTarget<'_>) -> io::Result<()> {
    // Node's own coverage and c8 leave out what is under this name.
    let directory = directory.join("node_modules/cotenant-hooks");
    std::fs::create_dir_all(&directory)?;
    HOOKS.iter().try_for_each(|(name, source)| std::fs::write(directory.join(name), source))?;
    let path = directory.join(HOOKS[0].0).to_string_lossy().into_owned();
    // Node before version 12 takes quotes for part of the path.
    let preload = if path.contains([' ', '"']) { serde_json::json!(path).to_string() } else { path };
    environment.append("NODE_OPTIONS", ' ', &format!("--require {preload}"));
    // Otherwise Turborepo passes on only the variables that its settings list.
    environment.set("TURBO_ENV_MODE", "loose");
    Ok(())
}
