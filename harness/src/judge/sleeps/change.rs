//! Compares the sleeps of the working tree with those of a base revision.

use std::path::Path;
use std::process::Command;

use super::scan::{Sleep, sleeps_in};
use crate::support::error::Failure;

/// The sleeps added since the branch left `base`, whether they are committed or not.
pub fn added_sleeps(base: &str) -> Result<Vec<Sleep>, Failure> {
    let root = git(Path::new("."), &["rev-parse", "--show-toplevel"])
        .map_err(Failure::usage("`review` needs a git checkout"))?;
    let root = Path::new(root.trim_end_matches('\n'));
    let commit = git(root, &["rev-parse", "--verify", "--end-of-options", &format!("{base}^{{commit}}")]);
    let commit = commit.map_err(|_| {
        Failure::Usage(format!("--base `{base}` is not a revision here. In a shallow clone, fetch it first"))
    })?;
    let start = git(root, &["merge-base", commit.trim(), "HEAD"]).unwrap_or(commit);
    let start = start.trim();

    let list = |arguments: &[&str]| git(root, arguments).map_err(Failure::blocked("git failed"));
    let paths = list(&["diff", "--name-only", "--no-renames", "-z", start, "--"])?
        + &list(&["ls-files", "--others", "--exclude-standard", "-z"])?;
    let (mut before, mut after) = (vec![], vec![]);
    for path in paths.split('\0').filter(|path| super::language::of(path).is_some()) {
        before.extend(sleeps_in(path, &git(root, &["show", &format!("{start}:{path}")]).unwrap_or_default()));
        after.extend(sleeps_in(path, &String::from_utf8_lossy(&std::fs::read(root.join(path)).unwrap_or_default())));
    }
    Ok(added(before, after))
}

/// The sleeps of `after` that are new. One from `before` that was only moved or made shorter is not.
pub fn added(mut before: Vec<Sleep>, mut after: Vec<Sleep>) -> Vec<Sleep> {
    let is_same = |old: &Sleep, new: &Sleep| {
        old.code == new.code && old.milliseconds == new.milliseconds && old.is_in_poll == new.is_in_poll
    };
    let in_place = |old: &Sleep, new: &Sleep| old.file == new.file && old.within == new.within;
    let is_no_longer = |old: &Sleep, new: &Sleep| {
        old.milliseconds.zip(new.milliseconds).is_some_and(|(old, new)| new <= old) && old.is_in_poll == new.is_in_poll
    };
    type Rule<'a> = &'a dyn Fn(&Sleep, &Sleep) -> bool;
    let rules: [Rule<'_>; 3] = [
        &|old, new| in_place(old, new) && is_same(old, new),
        &|old, new| in_place(old, new) && is_no_longer(old, new),
        &is_same,
    ];
    for matches in rules {
        after.retain(|new| before.iter().position(|old| matches(old, new)).map(|at| before.remove(at)).is_none());
    }
    after
}

fn git(directory: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new("git")
        .arg("-C")
        .arg(directory)
        .args(arguments)
        .output()
        .map_err(|error| format!("cannot start git: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr).trim().into()) }
}
