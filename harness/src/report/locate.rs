//! Finds the file and line of each finding in the project's source.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Culprit, Finding, Place};

const SOURCES: [&str; 20] = [
    "py", "go", "js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx", "rs", "java", "kt", "scala", "rb", "cs", "php",
    "exs", "sh", "sql",
];
const MOST_FILES: usize = 20_000;
const LARGEST_FILE: u64 = 1 << 20;
/// A shorter piece of a statement could match any other statement.
const SHORTEST_FRAGMENT: usize = 12;
const BETWEEN_PIECES: [char; 4] = ['\n', '$', '\'', '"'];
/// A statement that starts alike in more places is not looked for among them.
const MOST_ALIKE: usize = 32;
/// In lines.
const LONGEST_STATEMENT: usize = 8;

struct Source {
    path: PathBuf,
    text: LazyCell<String, Box<dyn FnOnce() -> String>>,
}

/// By test, the source of the statement at which it failed.
pub type Assertions = HashMap<String, String>;

pub fn locate(findings: &mut [Finding]) -> Assertions {
    let mut assertions = Assertions::new();
    let Ok(here) = std::env::current_dir() else { return assertions };
    let root = here.ancestors().find(|directory| directory.join(".git").exists()).unwrap_or(&here);
    let sources: LazyCell<Vec<Source>, _> = LazyCell::new(|| list(&here));
    // A large suite has thousands of warnings, about far fewer tests and statements.
    let (mut tests, mut fragments, mut written) = (HashMap::new(), HashMap::new(), HashMap::new());
    for finding in findings {
        let failed_at = at_location(finding.location.as_ref(), &sources);
        if let (Some((path, line)), Some(_)) = (&failed_at, &finding.message) {
            assertions.insert(finding.test.clone(), statement_at(path, *line));
        }
        let in_repository = |(path, line): (PathBuf, usize)| {
            Some(Place { file: path.canonicalize().ok()?.strip_prefix(root).ok()?.to_string_lossy().into(), line })
        };
        let sql = finding.trigger.as_deref();
        let fragment = sql.and_then(fragment_of);
        let places =
            fragment.map_or(&[][..], |it| fragments.entry(it.to_string()).or_insert_with(|| places_of(it, &sources)));
        let written_at =
            sql.and_then(|sql| written.entry(sql.to_string()).or_insert_with(|| where_written(sql, places)).clone());
        let as_told = |place: Option<Place>| at_location(place.map(|it| it.to_string()).as_ref(), &sources);
        let mut place_of_test =
            |test: &str| tests.entry(test.to_string()).or_insert_with(|| at_test(test, &sources)).clone();
        // A hook gives the innermost line, which may be in a helper that sends every statement.
        if let Some(culprit) = &mut finding.culprit {
            let found = written_at.clone().or_else(|| as_told(culprit.place())).or_else(|| {
                let test = place_of_test(&culprit.test);
                at_statement(places, test.as_ref()).or(test)
            });
            *culprit = Culprit::at(&culprit.test, found.and_then(in_repository));
        }
        let is_timing = finding.scenario.is_some_and(|it| it.is_timing());
        let written_at = written_at.filter(|_| finding.culprit.is_none() && !is_timing && finding.trigger_is_own);
        finding.sent_from = written_at.or_else(|| as_told(finding.sent_from.take())).and_then(in_repository);
        if let Some(sent) = &finding.sent_from {
            let ends = [place_of_test(&finding.test), failed_at.clone()].map(|it| it.and_then(in_repository));
            finding.is_sent_by_test = matches!(&ends, [Some(start), Some(end)]
                if start.file == sent.file && end.file == sent.file && (start.line..=end.line).contains(&sent.line));
        }
        let found = at_location(finding.sleep.as_ref().map(|sleep| &sleep.location), &sources).or(failed_at);
        let found = found.or_else(|| {
            let test = place_of_test(&finding.test);
            at_statement(places, test.as_ref()).or(test)
        });
        let Some(Place { file, line }) = found.and_then(in_repository) else { continue };
        let path = root.join(&file);
        let shown = path.strip_prefix(&here).unwrap_or(file.as_ref()).display();
        finding.location.get_or_insert_with(|| format!("{shown}:{line}"));
        (finding.file, finding.line) = (Some(file), Some(line));
    }
    assertions
}

/// The source from `line` up to where its brackets close.
fn statement_at(path: &Path, line: usize) -> String {
    let (text, mut depth) = (read(path), 0);
    let mut statement = String::new();
    for line in text.lines().skip(line - 1).take(LONGEST_STATEMENT) {
        statement += line;
        depth += line.matches('(').count().cast_signed() - line.matches(')').count().cast_signed();
        if depth <= 0 {
            break;
        }
    }
    statement
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

fn list(directory: &Path) -> Vec<Source> {
    let is_own = |entry: &ignore::DirEntry| {
        !["node_modules", "target", "vendor", "site-packages"].iter().any(|name| entry.file_name() == *name)
    };
    let walk = ignore::WalkBuilder::new(directory)
        .max_filesize(Some(LARGEST_FILE))
        .filter_entry(is_own)
        .sort_by_file_name(Ord::cmp)
        .build();
    let files = walk.flatten().take(MOST_FILES).filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let paths = files
        .map(ignore::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|it| SOURCES.iter().any(|known| it == *known)));
    let source = |path: PathBuf| Source { path: path.clone(), text: LazyCell::new(Box::new(move || read(&path))) };
    paths.map(source).collect()
}

/// Finds the location that the runner gave. Its path is from the runner's own root, which may be a subdirectory.
fn at_location(
    location: Option<&String>,
    sources: &LazyCell<Vec<Source>, impl FnOnce() -> Vec<Source>>,
) -> Option<(PathBuf, usize)> {
    let (file, line) = location?.rsplit_once(':')?;
    let path = Some(PathBuf::from(file)).filter(|path| path.is_file());
    let path = path.or_else(|| {
        only(sources.iter().filter(|source| source.path.ends_with(file))).map(|source| source.path.clone())
    })?;
    Some((path, line.parse().ok().filter(|line| *line > 0)?))
}

/// A statement is found by its longest plain stretch, since the source has its own placeholders and line breaks.
fn fragment_of(sql: &str) -> Option<&str> {
    let fragments = sql.split(BETWEEN_PIECES).map(str::trim);
    fragments.max_by_key(|fragment| fragment.len()).filter(|fragment| fragment.len() >= SHORTEST_FRAGMENT)
}

/// The one of `places` that has the statement. Where several start alike, it is the one with most of the other pieces.
fn where_written(sql: &str, places: &[(PathBuf, usize)]) -> Option<(PathBuf, usize)> {
    let sources = places.iter().take(MOST_ALIKE).map(|place| (place, statement_at(&place.0, place.1)));
    let pieces_in = |source: &str| sql.split(BETWEEN_PIECES).filter(|piece| source.contains(piece.trim())).count();
    let scored =
        Vec::from_iter(sources.filter(|(_, it)| is_written_out(sql, it)).map(|(place, it)| (pieces_in(&it), place)));
    let best = scored.iter().map(|(score, _)| score).max().filter(|_| places.len() <= MOST_ALIKE)?;
    only(scored.iter().filter(|(score, _)| score == best)).map(|(_, place)| (*place).clone())
}

/// Whether `source` has the statement itself. A piece from the middle of an ORM's statement may be anywhere by chance, and
/// a longer statement may start alike.
fn is_written_out(sql: &str, source: &str) -> bool {
    let sql = sql.trim();
    let Some(start) = fragment_of(sql).filter(|it| sql.starts_with(it)) else { return false };
    let ends_there =
        |(_, rest): (&str, &str)| rest.trim_start().chars().next().is_none_or(|next| "\"'`;".contains(next));
    start != sql || source.split_once(start).is_some_and(ends_there)
}

fn places_of(text: &str, sources: &[Source]) -> Vec<(PathBuf, usize)> {
    sources.iter().flat_map(|source| lines_with(source, text)).collect()
}

/// The place inside the test, or else the only one.
fn at_statement(places: &[(PathBuf, usize)], test: Option<&(PathBuf, usize)>) -> Option<(PathBuf, usize)> {
    let in_its_test = test.and_then(|(file, start)| {
        places.iter().find(|(path, line)| path == file && (*start..start + 40).contains(line))
    });
    in_its_test.or_else(|| only(places.iter())).cloned()
}

fn at_test(test: &str, sources: &[Source]) -> Option<(PathBuf, usize)> {
    // A command line stands for the whole suite, and its words are no test's name.
    if test.contains(' ') && !test.contains("::") {
        return None;
    }
    let (scope, own) = test.rsplit_once("::").unwrap_or(("", test));
    let scope = scope.split("::").next().unwrap_or_default();
    let is_in_scope = |source: &&Source| {
        source.path.ends_with(scope) || source.path.with_extension("").ends_with(scope.replace('.', "/"))
    };
    let in_scope: Vec<_> = sources.iter().filter(|source| !scope.is_empty() && is_in_scope(source)).collect();
    let searched = if in_scope.is_empty() { sources.iter().collect() } else { in_scope };
    // Look for a title in quotes, or else a function. A function's name lacks the test's parameters and subtests.
    let (title, function) = (own.rsplit('/').next()?, own.split(['/', '[', '(']).next()?);
    let spellings = [format!("\"{title}\""), format!("'{title}'"), format!(" {function}(")];
    spellings.iter().find_map(|spelling| only(searched.iter().flat_map(|source| lines_with(source, spelling))))
}

fn lines_with(source: &Source, text: &str) -> Vec<(PathBuf, usize)> {
    let lines = source.text.contains(text).then(|| source.text.lines().zip(1..)).into_iter().flatten();
    lines.filter(|(line, _)| line.contains(text)).map(|(_, number)| (source.path.clone(), number)).collect()
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.next().is_none().then_some(first)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_statement_is_written_out_only_where_it_starts_and_ends() {
        let cases = [
            ("SELECT count(*) FROM jobs", r#"db.execute("SELECT count(*) FROM jobs")"#),
            ("SELECT id FROM jobs WHERE id = $1", r#"db.execute("SELECT id FROM jobs WHERE id = %s", [id])"#),
            ("SELECT count(*) FROM jobs", r#"db.execute("SELECT count(*) FROM jobs WHERE id = %s", [id])"#),
            (r#"SELECT "id" FROM "account_profile""#, "db_table = 'account_profile'"),
        ];
        assert_eq!(cases.map(|(sql, source)| super::is_written_out(sql, source)), [true, true, false, false]);
    }
}
