//! Follows the lines that a change touches to the tests that run them, by the names of helpers and fixtures.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use crate::judge::change::Change;
use crate::judge::change::scan::{enclosing, is_test_code, name_in, names_around, tests_named};
use crate::judge::language;

/// A file, and the index of a line in it.
type Place<'a> = (&'a str, usize);
type Lines<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// The project's test code, and whatever else the change touches.
pub struct Sources<'a> {
    change: &'a Change,
    texts: BTreeMap<&'a str, String>,
    /// Where each word is.
    words: HashMap<String, Vec<Place<'a>>>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

impl<'a> Sources<'a> {
    pub fn of(change: &'a Change) -> Self {
        let is_wanted =
            |path: &&String| language::of(path).is_some() && (is_test_code(path) || change.touched.contains_key(*path));
        let texts: BTreeMap<_, _> =
            change.paths.iter().filter(is_wanted).map(|path| (&**path, change.source(path))).collect();
        let mut places: HashMap<String, Vec<_>> = HashMap::new();
        for (path, text) in &texts {
            for (at, line) in text.lines().enumerate() {
                words(line).for_each(|word| places.entry(word.into()).or_default().push((*path, at)));
            }
        }
        Self { change, texts, words: places }
    }

    pub fn have_words_of(&self, name: &str) -> bool {
        words(name).all(|word| self.words.contains_key(word))
    }

    /// Those of `tests` that the change may affect. Unless they `are_all` of today's, a new test need not be among them.
    pub fn touched(&self, tests: &[String], are_all: bool) -> BTreeSet<String> {
        // Any test may load a schema or a sample.
        if self.change.other_files.iter().any(|path| is_test_code(path)) {
            return tests.iter().cloned().collect();
        }
        let tests: Vec<_> = tests.iter().map(String::as_str).collect();
        let lines: Lines<'_> = self.texts.iter().map(|(path, text)| (*path, text.lines().collect())).collect();
        let (mut selected, mut read) = (BTreeSet::new(), BTreeSet::new());
        for (path, numbers) in &self.change.touched {
            let Some(source) = lines.get(&**path) else { continue };
            for at in numbers.iter().map(|number| number - 1).filter(|at| *at < source.len()) {
                let (_, statement) = names_of(source, at);
                if read.insert((path, statement)) {
                    selected.extend(self.reached_from((path, at), &lines, &tests, are_all));
                }
            }
        }
        selected.into_iter().map(String::from).collect()
    }

    /// The tests that lead to a changed line. If it is test code that seems to serve none, the runner itself may call
    /// it, so they are all the tests near it.
    fn reached_from<'t>(
        &self,
        changed: Place<'_>,
        lines: &Lines<'_>,
        tests: &[&'t str],
        are_all: bool,
    ) -> Vec<&'t str> {
        let nearby =
            |path| Some(tests_in(path, tests)).filter(|it| !it.is_empty()).unwrap_or_else(|| tests_beside(path, tests));
        let (mut unread, mut read, mut reached) = (vec![changed], BTreeSet::new(), vec![]);
        let mut is_explained = !is_test_code(changed.0);
        let is_among_tests = !tests_in(changed.0, tests).is_empty();
        while let Some((path, at)) = unread.pop() {
            let source = &lines[path];
            let (names, statement) = names_of(source, at);
            if !read.insert((path, statement)) {
                continue;
            }
            let in_file = tests_in(path, tests);
            let is_new_test = self.is_in_new_test(path, source, at);
            // A class or a module says less than the function that the line is in.
            let deciding = if is_new_test || !is_test_code(path) { &names[..names.len().min(1)] } else { &names };
            let named = tests_named(deciding, if in_file.is_empty() { tests } else { &in_file });
            if source[statement.saturating_sub(3)..=statement].iter().any(|line| line.contains("autouse")) {
                reached.extend(nearby(path));
            } else if let Some(named) = named {
                is_explained |= path == changed.0 || !is_among_tests;
                reached.extend(named);
            } else if is_test_code(path) {
                // It may also be a helper that is named like a test, so its uses are followed as well.
                if is_new_test {
                    is_explained |= path == changed.0 || !is_among_tests;
                    // Its name is put together when it runs, or it is no test.
                    reached.extend(in_file.into_iter().filter(|_| are_all));
                }
                let code = source[statement];
                let is_import =
                    words(code).next().is_some_and(|word| matches!(word, "import" | "from" | "use" | "package"));
                let defined: Vec<&str> = match names.first() {
                    Some(name) => vec![name],
                    // An import matters where this file uses what it brings, unless it is only the way to a helper.
                    None if is_import && (path, at) == changed => {
                        source[statement..=at.max(statement)].iter().flat_map(|it| words(it)).collect()
                    }
                    None if is_import => vec![],
                    None => assigned_by(code).into_iter().collect(),
                };
                is_explained |= is_import && (path, at) == changed;
                let uses = defined.iter().filter_map(|name| self.words.get(*name)).flatten();
                unread.extend(uses.filter(|(other, _)| *other == path || !is_import));
            }
        }
        if !is_explained {
            reached.extend(nearby(changed.0));
        }
        reached
    }

    /// A new test's name is not known before it has run, so its first line has to tell.
    fn is_in_new_test(&self, path: &str, source: &[&str], at: usize) -> bool {
        let is_added = |at: usize| self.change.lines.get(path).is_some_and(|lines| lines.contains(&(at + 1)));
        let opens_test = |at: &usize| {
            let with_decorator =
                source[at.saturating_sub(1)..=*at].iter().filter(|line| is_decorator(line)).chain([&source[*at]]);
            let is_call = ["it(", "it.", "test(", "test."].iter().any(|it| source[*at].trim_start().starts_with(it));
            let mut words = with_decorator.flat_map(|line| words(line.split('(').next().unwrap_or(line)));
            is_added(*at)
                && (is_call || name_in(source[*at]).is_some())
                && words.any(|word| word == "it" || word.to_lowercase().starts_with("test") && word != "TestMain")
        };
        let (_, statement) = names_of(source, at);
        [statement, at].into_iter().chain(enclosing(source, at)).any(|at| opens_test(&at))
    }
}

fn is_decorator(line: &str) -> bool {
    line.trim_start().starts_with('@') || line.trim_start().starts_with("#[")
}

fn assigned_by(statement: &str) -> Option<&str> {
    let (target, value) = statement.split_once('=')?;
    words(target.split(':').next()?).last().filter(|_| !value.starts_with('>'))
}

/// The names of the functions and tests around a line, innermost first, and the line on which the innermost begins. At
/// the top level, that is the line on which its statement begins.
fn names_of(lines: &[&str], at: usize) -> (Vec<String>, usize) {
    let is_decorator = |at: &usize| is_decorator(lines[*at]);
    let mut starts: Vec<_> = [at].into_iter().chain(enclosing(lines, at)).collect();
    // A decorator belongs to the definition after it.
    if let Some(decorator) = starts.iter().copied().find(is_decorator) {
        let indentation = |at: usize| lines[at].len() - lines[at].trim_start().len();
        let is_definition = |at: &usize| {
            indentation(*at) == indentation(decorator)
                && !is_decorator(at)
                && lines[*at].trim_start().starts_with(char::is_alphabetic)
        };
        let definition = (decorator..lines.len()).find(is_definition).unwrap_or(decorator);
        starts = [definition].into_iter().chain(enclosing(lines, definition)).collect();
    }
    let names = names_around(lines, starts[0]);
    let has_name = |at: &usize| names.first().is_some_and(|name| lines[*at].contains(name));
    let start = starts.iter().copied().find(has_name).or(starts.last().copied()).unwrap_or(at);
    (names, start)
}

/// The tests whose names start with the file, or with the class that it is named after.
fn tests_in<'t>(path: &str, tests: &[&'t str]) -> Vec<&'t str> {
    let is_in = |test: &&str| {
        let place = test.split_once("::").map_or("", |(place, _)| place);
        let path = Path::new(path);
        !place.is_empty() && (path.ends_with(place) || path.with_extension("").ends_with(place.replace('.', "/")))
    };
    tests.iter().copied().filter(is_in).collect()
}

/// The tests in the file's directory and below it, or all of them if their names do not tell.
fn tests_beside<'t>(path: &str, tests: &[&'t str]) -> Vec<&'t str> {
    let directory = Path::new(path).parent().unwrap_or(Path::new(""));
    let is_beside = |test: &&str| Path::new(test.split("::").next().unwrap_or(test)).starts_with(directory);
    let beside: Vec<_> = tests.iter().copied().filter(is_beside).collect();
    if beside.is_empty() { tests.into() } else { beside }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFTEST: &str = "import pytest\n@pytest.fixture(autouse=True)\ndef wipe():\n    pass\n";
    const ORDERS: &str = "LIMIT = 3\ndef setup_function():\n    pass\ndef few():\n    return LIMIT\n\
        def test_a():\n    few()\ndef test_b():\n    pass\n@mark.slow\ndef test_new():\n    pass\n";
    const USERS: &str = "def setup_function():\n    pass\ndef test_c():\n    pass\n";
    const CART: &str =
        "describe('cart', () => {\n  beforeEach(() => {\n    reset();\n  });\n  it('adds', () => {});\n});\n";

    const HELPED: &str = "@mark\n\nimport os\nTEST_TOPIC = 'a'\ndef make():\n    test_user = new()\n\
        def test_d():\n    make()\ndef test_e():\n    read(TEST_TOPIC)\n";
    const LOOP: &str = "for (const n of [1]) {\n  it(`sums ${n}`, () => {});\n}\n";

    fn selected(file: &str, numbers: &[usize], are_all: bool) -> String {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("conftest.py", CONFTEST),
            ("test_orders.py", ORDERS),
            ("test_users.py", USERS),
            ("cart.test.js", CART),
            ("b/test_helped.py", HELPED),
            ("b/loop.test.js", LOOP),
        ];
        std::fs::create_dir(root.path().join("b")).unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(root.path().join(name), text).unwrap());
        let lines = BTreeMap::from([(file.to_string(), numbers.iter().copied().collect())]);
        let change = Change {
            root: root.path().into(),
            touched: lines.clone(),
            lines,
            other_files: vec![],
            added_sleeps: vec![],
            raised: BTreeMap::new(),
            paths: files.map(|(name, _)| name.into()).into(),
        };
        let tests = [
            "test_orders.py::test_a",
            "test_orders.py::test_b",
            "test_users.py::test_c",
            "cart.test.js::cart/adds",
            "b/test_helped.py::test_d",
            "b/test_helped.py::test_e",
            "b/loop.test.js::sums 1",
        ];
        let selected = Sources::of(&change).touched(&tests.map(String::from), are_all);
        selected.iter().filter_map(|test| test.rsplit("::").next()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_line_selects_the_tests_that_lead_to_it_and_in_doubt_those_near_it() {
        for (file, lines, expected) in [
            ("test_orders.py", &[9][..], "test_b"),
            ("test_orders.py", &[5], "test_a"),
            ("test_orders.py", &[1], "test_a"),
            ("test_orders.py", &[3], "test_a test_b"),
            ("test_orders.py", &[10, 11, 12], ""),
            ("cart.test.js", &[3], "cart/adds"),
            ("conftest.py", &[4], "sums 1 test_d test_e cart/adds test_a test_b test_c"),
            ("b/test_helped.py", &[4], "test_e"),
            ("b/test_helped.py", &[6], "test_d"),
            ("b/test_helped.py", &[1], ""),
        ] {
            assert_eq!(selected(file, lines, false), expected, "{file} {lines:?}");
        }
    }

    #[test]
    fn a_new_test_whose_name_is_not_in_the_source_selects_its_file() {
        assert_eq!([false, true].map(|are_all| selected("b/loop.test.js", &[2], are_all)), ["", "sums 1"]);
    }
}
