//! Loads hooks into Node through its environment, for `node --test`, Jest, Vitest and Mocha.

use std::io;

use super::{HookTarget, Runner};

const HOOKS: [(&str, &str); 7] = [
    ("preload.cjs", include_str!("hooks/preload.cjs")),
    ("feed.cjs", include_str!("hooks/feed.cjs")),
    ("sleeps.cjs", include_str!("hooks/sleeps.cjs")),
    ("node_test.cjs", include_str!("hooks/node_test.cjs")),
    ("jest.cjs", include_str!("hooks/jest.cjs")),
    ("mocha.cjs", include_str!("hooks/mocha.cjs")),
    ("vitest.cjs", include_str!("hooks/vitest.cjs")),
];

pub(super) const RUNNER: Runner = Runner { commands: &["node --test", "jest", "vitest", "mocha"], hook };

fn hook(HookTarget { environment, directory, .. }: &mut HookTarget<'_>) -> io::Result<()> {
    HOOKS.iter().try_for_each(|(name, source)| std::fs::write(directory.join(name), source))?;
    let preload = serde_json::json!(directory.join(HOOKS[0].0).to_string_lossy());
    environment.append("NODE_OPTIONS", ' ', &format!("--require {preload}"));
    Ok(())
}
