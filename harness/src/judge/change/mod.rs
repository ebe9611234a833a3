//! What a change does to the source: which lines it touches, and which sleeps its text shows to be new.

pub mod scan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::judge::language;
use crate::support::error::Failure;
use scan::{Sleep, sleeps_in};

/// All that has changed since the branch left its base, whether it is committed or not. Paths are from `root`.
pub struct Change {
    pub root: PathBuf,
    /// The source files with new or changed code, and the numbers of those lines.
    pub lines: BTreeMap<String, BTreeSet<usize>>,
    /// The same, together with the lines that are indented anew, and the nearest ones to where code was removed.
    pub touched: BTreeMap<String, BTreeSet<usize>>,
    /// The files that are gone, and the changed ones that define no functions, such as a schema.
    pub other_files: Vec<String>,
    pub added_sleeps: Vec<Sleep>,
    /// The names that are given a larger number than before, with that number.
    pub raised: BTreeMap<String, f64>,
    /// Every file of the project.
    pub paths: Vec<String>,
}

impl Change {
    pub fn source(&self, path: &str) -> String {
        read(&self.root, path)
    }
}

/// `option` is the one that gave `base`.
pub fn since(option: &str, base: &str) -> Result<Change, Failure> {
    let root = git(Path::new("."), &["rev-parse", "--show-toplevel"])
        .map_err(Failure::usage(format!("{option} needs a git checkout")))?;
    let root = Path::new(root.trim_end_matches('\n'));
    let commit = git(root, &["rev-parse", "--verify", "--end-of-options", &format!("{base}^{{commit}}")]);
    let commit = commit.map_err(|_| {
        Failure::Usage(format!("{option} `{base}` is not a revision here. In a shallow clone, fetch it first"))
    })?;
    let start = git(root, &["merge-base", commit.trim(), "HEAD"]).unwrap_or(commit);
    let start = start.trim();

    let list = |arguments: &[&str]| git(root, arguments).map_err(Failure::blocked("git failed"));
    let untracked = list(&["ls-files", "--others", "--exclude-standard", "-z"])?;
    let changed = list(&["diff", "--name-only", "--no-renames", "-z", start, "--"])? + &untracked;
    let (mut before, mut after, mut lines, mut raised) = (vec![], vec![], BTreeMap::new(), BTreeMap::new());
    let mut touched = BTreeMap::new();
    for (path, language) in changed.split('\0').filter_map(|path| Some((path, language::of(path)?))) {
        let (old, new) = (git(root, &["show", &format!("{start}:{path}")]), read(root, path));
        let code: Vec<_> = new.lines().map(str::trim).collect();
        let diff = |ignored: &str| -> Result<_, Failure> {
            let options =
                ["--literal-pathspecs", "diff", "--no-ext-diff", "--no-color", "-U0", ignored, start, "--", path];
            let (mut numbers, removals) =
                if old.is_ok() { changed_lines(&list(&options)?) } else { ((1..=code.len()).collect(), vec![]) };
            numbers.retain(|number| {
                code.get(number - 1).is_some_and(|it| !it.is_empty() && !it.starts_with(language.comment))
            });
            Ok((numbers, removals))
        };
        let ((numbers, _), (indented, removals)) = (diff("--ignore-all-space")?, diff("--ignore-space-at-eol")?);
        let is_code = |number: &usize| !code[number - 1].is_empty();
        let around = removals
            .iter()
            .flat_map(|gap| [(1..=gap.start.min(code.len())).rfind(is_code), (gap.end..=code.len()).find(is_code)]);
        touched.insert(path.into(), around.flatten().chain(indented).collect());
        if !numbers.is_empty() {
            lines.insert(path.into(), numbers);
        }
        let old = old.unwrap_or_default();
        raised.extend(raised_constants(&old, &new));
        before.extend(sleeps_in(path, &old));
        after.extend(sleeps_in(path, &new));
    }
    let paths = (list(&["ls-files", "-z"])? + &untracked).split_terminator('\0').map(String::from).collect();
    let is_other = |path: &&str| language::of(path).is_none() || path.ends_with(".sql") || !root.join(path).exists();
    let other_files = changed.split_terminator('\0').filter(is_other).map(String::from).collect();
    Ok(Change { root: root.into(), lines, touched, other_files, added_sleeps: added(before, after), raised, paths })
}

pub fn raised_constants(old: &str, new: &str) -> BTreeMap<String, f64> {
    /// A line that starts by giving a name a number.
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static CONSTANT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*(?:\w+\s+)*([A-Za-z_]\w*)(?:\s*:\s*\w+)?\s*(?::?=|:)\s*(?:[A-Za-z.]+\()?([\d_.]+)").unwrap()
    });
    let constant = |line: &str| {
        let found = CONSTANT.captures(line)?;
        Some((found[1].to_string(), found[2].replace('_', "").parse::<f64>().ok()?))
    };
    let old_lines: BTreeSet<_> = old.lines().collect();
    let before: BTreeMap<_, _> = old.lines().filter_map(constant).collect();
    let changed = new.lines().filter(|line| !old_lines.contains(line)).filter_map(constant);
    changed.filter(|(name, value)| before.get(name).is_some_and(|was| was < value)).collect()
}

fn read(root: &Path, path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(root.join(path)).unwrap_or_default()).into()
}

/// The numbers of the lines that a diff with no context adds, and of the lines on either side of each place where it
/// removes some. If the change adds lines in place of the removed ones, both numbers are that of the first added line.
fn changed_lines(diff: &str) -> (BTreeSet<usize>, Vec<Range<usize>>) {
    let range = |text: &str| {
        let (first, count) = text.split_once(',').unwrap_or((text, "1"));
        let first: usize = first.trim_start_matches(['-', '+']).parse().ok()?;
        Some(first..first + count.parse::<usize>().ok()?)
    };
    let hunk = |line: &str| {
        let mut ranges = line.strip_prefix("@@ ")?.split(' ').map(range);
        ranges.next()?.zip(ranges.next()?)
    };
    let hunks: Vec<_> = diff.lines().filter_map(hunk).collect();
    let removals = hunks.iter().filter(|(old, _)| !old.is_empty());
    let gaps = removals.map(|(_, new)| new.start..new.start + usize::from(new.is_empty())).collect();
    (hunks.into_iter().flat_map(|(_, new)| new).collect(), gaps)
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
