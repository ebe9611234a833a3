//! Ties the sleeps that hooks reported in the rehearsal to the lines that a change touches.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use cotenant_scenarios::SleepSite;

use crate::judge::change::Change;
use crate::judge::change::scan::{Sleep, is_test_code, names_around, sleeps_in, tests_named};
use crate::judge::language;
use crate::trial::Trial;

/// A file of the project, and its text.
struct Source {
    path: String,
    text: String,
    /// The lines with a sleep that its text shows.
    sleeps: BTreeSet<usize>,
}

/// The sleeps that the change adds or lengthens: those that its text shows, and those that a test reached through one
/// of its lines or constants.
pub fn sleeps(change: &Change, rehearsals: &[&Trial]) -> Vec<Sleep> {
    let mut sources = HashMap::new();
    let mut sleeps = change.added_sleeps.clone();
    for (rehearsal, test) in rehearsals.iter().flat_map(|trial| trial.followed.iter().map(move |test| (trial, test))) {
        let mut stacks = BTreeSet::new();
        for site in rehearsal.timeline.sleeps_of(test).filter(|site| stacks.insert(site.stack.clone())) {
            // A sleep that the text shows to have been only moved or shortened is not the change's.
            let mut is_old = false;
            for (file, line) in site.frames().filter_map(|frame| frame.rsplit_once(':')) {
                let source = sources.entry(file.to_string()).or_insert_with(|| source_of(change, file));
                let (Some(source), Ok(line @ 1..)) = (&*source, line.parse()) else { continue };
                let code = source.text.lines().nth(line - 1).unwrap_or_default();
                let is_changed = change.lines.get(&source.path).is_some_and(|lines| lines.contains(&line));
                let known = sleeps.iter_mut().find(|known| known.file == source.path && known.line == line);
                is_old |= known.is_none() && is_changed && source.sleeps.contains(&line);
                if let Some(known) = known {
                    known.seen_in.insert(test.clone());
                } else if !is_old && (is_changed || has_raised_constant(change, code, site)) {
                    sleeps.extend(seen_at(source, line, site, test));
                } else {
                    continue;
                }
                break;
            }
        }
    }
    sleeps
}

/// The tests that have a changed line in them.
pub fn touched_tests<'a>(change: &Change, tests: &[&'a str]) -> BTreeSet<&'a str> {
    let mut touched = BTreeSet::new();
    for (path, numbers) in change.lines.iter().filter(|(path, _)| is_test_code(path)) {
        let text = change.source(path);
        let lines: Vec<_> = text.lines().collect();
        let around =
            numbers.iter().filter(|number| **number <= lines.len()).map(|number| names_around(&lines, number - 1));
        touched.extend(around.collect::<BTreeSet<_>>().iter().filter_map(|names| tests_named(names, tests)).flatten());
    }
    touched
}

/// Whether `code` names a raised constant that could be the sleep's length. Any name in capitals may be a factor.
fn has_raised_constant(change: &Change, code: &str, site: &SleepSite) -> bool {
    let is_length = |value: f64| [value, value * 1000.0].iter().any(|ms| (ms - site.ms).abs() < 0.5);
    let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| change.raised.get(word).is_some_and(|value| is_length(*value) || word == word.to_uppercase()))
}

/// A hook gives a path from where cotenant was started, or on the JVM from the root of the sources.
fn source_of(change: &Change, file: &str) -> Option<Source> {
    let exact = Path::new(file).canonicalize().ok();
    let exact = exact.as_deref().and_then(|path| Some(path.strip_prefix(&change.root).ok()?.to_str()?.to_string()));
    let path = exact.or_else(|| change.paths.iter().find(|path| Path::new(path).ends_with(file)).cloned())?;
    let text = change.source(&path);
    Some(Source { sleeps: sleeps_in(&path, &text).iter().map(|sleep| sleep.line).collect(), path, text })
}

fn seen_at(Source { path, text, .. }: &Source, line: usize, site: &SleepSite, test: &str) -> Option<Sleep> {
    Some(Sleep {
        file: path.clone(),
        line,
        code: text.lines().nth(line - 1)?.trim().into(),
        language: language::of(path)?,
        milliseconds: Some(site.ms),
        within: vec![],
        is_in_poll: false,
        is_in_test_code: is_test_code(path),
        seen_in: [test.into()].into(),
    })
}
