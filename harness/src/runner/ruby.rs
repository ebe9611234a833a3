//! Loads a hook into Ruby through its environment, for RSpec and minitest.

use std::io;

use super::{HookTarget, Runner};

const HOOKS: [(&str, &str); 5] = [
    ("cotenant_hook.rb", include_str!("hooks/cotenant_hook.rb")),
    ("cotenant_minitest.rb", include_str!("hooks/cotenant_minitest.rb")),
    ("cotenant_rspec.rb", include_str!("hooks/cotenant_rspec.rb")),
    ("cotenant_sites.rb", include_str!("hooks/cotenant_sites.rb")),
    ("cotenant_sleeps.rb", include_str!("hooks/cotenant_sleeps.rb")),
];

pub(super) const RUNNER: Runner = Runner {
    commands: &["rspec", "rails test", "rake test", "rake spec"],
    variable: "RUBYOPT",
    hook,
    obstacle: |_, _| None,
};

fn hook(HookTarget { environment, directory, .. }: &mut HookTarget<'_>) -> io::Result<()> {
    HOOKS.iter().try_for_each(|(name, source)| std::fs::write(directory.join(name), source))?;
    let path = directory.join(HOOKS[0].0).to_string_lossy().into_owned();
    // The variable has no quoting.
    if !path.contains(char::is_whitespace) {
        environment.append("RUBYOPT", ' ', &format!("-r{path}"));
    }
    Ok(())
}
