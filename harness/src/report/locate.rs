//! Finds the file and line of each finding in the project's source.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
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

/// A file and a line in it.
type Spot = (PathBuf, usize);
type Sources = LazyCell<Vec<Source>, Box<dyn FnOnce() -> Vec<Source>>>;

/// It remembers its answers, since a large suite has thousands of warnings about far fewer tests and statements.
struct Finder {
    here: PathBuf,
    root: PathBuf,
    sources: Sources,
    tests: HashMap<String, Option<Spot>>,
    fragments: HashMap<String, Vec<Spot>>,
    statements: HashMap<String, Option<Spot>>,
}

pub fn locate(findings: &mut [Finding]) -> Assertions {
    let mut assertions = Assertions::new();
    let Ok(here) = std::env::current_dir() else { return assertions };
    let mut finder = Finder::new(here);
    for finding in findings {
        let failed_at = at_location(finding.location.as_ref(), &finder.sources);
        if let (Some((path, line)), Some(_)) = (&failed_at, &finding.message) {
            assertions.insert(finding.test.clone(), statement_at(path, *line));
        }
        finder.find_sender(finding, failed_at.as_ref());
        let found = at_location(finding.sleep.as_ref().map(|sleep| &sleep.location), &finder.sources).or(failed_at);
        let found = found.or_else(|| finder.statement_or_test(&finding.test, finding.trigger.as_deref()));
        let Some(Place { file, line }) = found.and_then(|spot| finder.in_repository(&spot)) else { continue };
        let path = finder.root.join(&file);
        let shown = path.strip_prefix(&finder.here).unwrap_or(file.as_ref()).display();
        finding.location.get_or_insert_with(|| format!("{shown}:{line}"));
        (finding.file, finding.line) = (Some(file), Some(line));
    }
    assertions
}

impl Finder {
    fn new(here: PathBuf) -> Self {
        let root = here.ancestors().find(|directory| directory.join(".git").exists()).unwrap_or(&here).into();
        let directory = here.clone();
        let sources: Sources = LazyCell::new(Box::new(move || list(&directory)));
        Self { here, root, sources, tests: HashMap::new(), fragments: HashMap::new(), statements: HashMap::new() }
    }

    /// Places the finding's statement. Its text comes first, since a hook gives the innermost line, which may be in a
    /// helper that sends every statement.
    fn find_sender(&mut self, finding: &mut Finding, failed_at: Option<&Spot>) {
        let sql = finding.trigger.as_deref();
        let written_at = sql.and_then(|sql| self.written_at(sql));
        if let Some(culprit) = &mut finding.culprit {
            let found = written_at.or_else(|| self.as_told(culprit.place()));
            let found = found.or_else(|| self.statement_or_test(&culprit.test, sql));
            *culprit = Culprit::at(&culprit.test, found.and_then(|spot| self.in_repository(&spot)));
            return;
        }
        // What to wait for is a call, and not the text of its statement.
        let is_timing = finding.scenario.is_some_and(|it| it.is_timing());
        let body = if sql.is_some() { self.body_of(&finding.test, failed_at) } else { None };
        let is_in_body = |(path, line): &Spot| {
            body.as_ref()
                .is_some_and(|(file, lines)| lines.contains(line) && path.canonicalize().is_ok_and(|it| it == *file))
        };
        let in_body = sql.and_then(|sql| {
            where_written(sql, &Vec::from_iter(self.places(sql).iter().filter(|it| is_in_body(it)).cloned()))
        });
        let found = in_body.or(written_at).filter(|_| !is_timing && finding.trigger_is_own);
        let found = found.or_else(|| self.as_told(finding.sent_from.take()));
        finding.is_sent_by_test = found.as_ref().is_some_and(is_in_body);
        finding.sent_from = found.and_then(|spot| self.in_repository(&spot));
    }

    /// The test's file, and its lines from its start to where it failed.
    fn body_of(&mut self, test: &str, failed_at: Option<&Spot>) -> Option<(PathBuf, RangeInclusive<usize>)> {
        let ((other, end), (path, start)) = (failed_at?, self.test(test)?);
        let file = path.canonicalize().ok()?;
        (file == other.canonicalize().ok()?).then_some((file, start..=*end))
    }

    fn in_repository(&self, (path, line): &Spot) -> Option<Place> {
        let file = path.canonicalize().ok()?.strip_prefix(&self.root).ok()?.to_string_lossy().into();
        Some(Place { file, line: *line })
    }

    fn as_told(&self, place: Option<Place>) -> Option<Spot> {
        at_location(place.map(|it| it.to_string()).as_ref(), &self.sources)
    }

    fn test(&mut self, test: &str) -> Option<Spot> {
        self.tests.entry(test.into()).or_insert_with(|| at_test(test, &self.sources)).clone()
    }

    /// Where the longest stretch of the statement is.
    fn places(&mut self, sql: &str) -> &[Spot] {
        let Some(fragment) = fragment_of(sql) else { return &[] };
        self.fragments.entry(fragment.into()).or_insert_with(|| places_of(fragment, &self.sources))
    }

    fn written_at(&mut self, sql: &str) -> Option<Spot> {
        if !self.statements.contains_key(sql) {
            let found = where_written(sql, self.places(sql));
            self.statements.insert(sql.into(), found);
        }
        self.statements[sql].clone()
    }

    fn statement_or_test(&mut self, test: &str, sql: Option<&str>) -> Option<Spot> {
        let test = self.test(test);
        sql.and_then(|sql| at_statement(self.places(sql), test.as_ref())).or(test)
    }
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
fn at_location(location: Option<&String>, sources: &Sources) -> Option<Spot> {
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
fn where_written(sql: &str, places: &[Spot]) -> Option<Spot> {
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

fn places_of(text: &str, sources: &[Source]) -> Vec<Spot> {
    sources.iter().flat_map(|source| lines_with(source, text)).collect()
}

/// The place inside the test, or else the only one.
fn at_statement(places: &[Spot], test: Option<&Spot>) -> Option<Spot> {
    let in_its_test = test.and_then(|(file, start)| {
        places.iter().find(|(path, line)| path == file && (*start..start + 40).contains(line))
    });
    in_its_test.or_else(|| only(places.iter())).cloned()
}

fn at_test(test: &str, sources: &[Source]) -> Option<Spot> {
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

fn lines_with(source: &Source, text: &str) -> Vec<Spot> {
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
