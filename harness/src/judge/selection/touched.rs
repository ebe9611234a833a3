//! Follows the lines that a change touches to the tests that run them. In test code it goes by the names of helpers and
//! fixtures.

use std::collections::BTreeSet;
use std::path::Path;

use cotenant_scenarios::heuristics::test_names::TestName;

use super::application;
use super::sources::{Lines, Place, Sources, assigned_by, is_decorator, is_in_import, names_of, words};
use crate::judge::change::scan::{enclosing, is_test_code, name_in, tests_named};
use crate::runner::Functions;

impl Sources<'_> {
    /// Those of `tests` that the change may affect. Unless they `are_all` of today's, a new test need not be among them.
    pub fn touched(&self, tests: &[String], are_all: bool, functions: &Functions) -> BTreeSet<String> {
        let all = || tests.iter().cloned().collect();
        if self.change.other_files.iter().any(|path| may_matter_to_any_test(path)) {
            return all();
        }
        let names: Vec<_> = tests.iter().map(String::as_str).collect();
        let lines = self.lines();
        let (mut selected, mut read) = (BTreeSet::new(), BTreeSet::new());
        let places =
            self.change.touched.iter().flat_map(|(path, all)| all.iter().map(move |number| (&**path, number - 1)));
        for (path, at) in places.filter(|(path, at)| lines.get(path).is_some_and(|source| *at < source.len())) {
            let mut starts = vec![(path, at)];
            if !is_test_code(path) {
                let Some(reach) = application::reach((path, at), self, &lines, functions) else { return all() };
                selected.extend(reach.tests);
                starts = reach.callers;
            }
            for (path, at) in starts {
                let (_, statement) = names_of(&lines[path], at);
                if read.insert((path, if is_in_import(&lines[path], at) { at } else { statement })) {
                    selected.extend(self.reached_from((path, at), &lines, &names, are_all));
                }
            }
        }
        let is_selected = |test: &&String| TestName(test).with_parents().any(|name| selected.contains(name));
        tests.iter().filter(is_selected).cloned().collect()
    }

    /// The tests that lead to a line of test code. If it seems to serve none, the runner itself may call it, so they are
    /// all the tests near it.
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
        let mut is_explained = false;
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
            let deciding = if is_new_test { &names[..names.len().min(1)] } else { &names };
            let named = tests_named(deciding, if in_file.is_empty() { tests } else { &in_file });
            if source[statement.saturating_sub(3)..=statement].iter().any(|line| line.contains("autouse")) {
                reached.extend(nearby(path));
            } else if let Some(named) = named {
                is_explained |= path == changed.0 || !is_among_tests;
                reached.extend(named);
            } else {
                // It may also be a helper that is named like a test, so its uses are followed as well.
                if is_new_test {
                    is_explained |= path == changed.0 || !is_among_tests;
                    // Its name is put together when it runs, or it is no test.
                    reached.extend(in_file.into_iter().filter(|_| are_all));
                }
                // A line in a function is followed by the function's name, even if it is an import.
                let place = (path, if names.is_empty() { at } else { statement });
                is_explained |= is_in_import(source, place.1);
                let name = names.first().map(String::as_str).or(assigned_by(source[statement]));
                let mut uses = self.uses_at(place, name, lines);
                uses.retain(|(path, _)| is_test_code(path));
                unread.extend(uses);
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

/// A schema, a sample, a Makefile, a list of dependencies or source that is now gone may. Prose, pictures and hidden files
/// do not, unless they are among the tests. A name in capitals, such as LICENSE, is that of prose.
fn may_matter_to_any_test(path: &str) -> bool {
    const FOR_READERS: [&str; 9] = ["md", "mdx", "rst", "adoc", "png", "jpg", "gif", "svg", "pdf"];
    let is_hidden = path.split('/').any(|part| part.starts_with('.'));
    let is_for_readers = match Path::new(path).extension() {
        Some(extension) => FOR_READERS.iter().any(|it| extension == *it),
        None => !path.rsplit('/').next().unwrap_or(path).contains(char::is_lowercase),
    };
    is_test_code(path) || !(is_for_readers || is_hidden)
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
    use std::collections::BTreeMap;

    use super::*;
    use crate::judge::change::Change;

    const CONFTEST: &str = "import pytest\n@pytest.fixture(autouse=True)\ndef wipe():\n    pass\n";
    const ORDERS: &str = "LIMIT = 3\ndef setup_function():\n    pass\ndef few():\n    return LIMIT\n\
        def test_a():\n    few()\ndef test_b():\n    pass\n@mark.slow\ndef test_new():\n    pass\n";
    const USERS: &str = "def setup_function():\n    pass\ndef test_c():\n    pass\n";
    const CART: &str =
        "describe('cart', () => {\n  beforeEach(() => {\n    reset();\n  });\n  it('adds', () => {});\n});\n";

    const HELPED: &str = "@mark\n\nimport os\nTEST_TOPIC = 'a'\ndef make():\n    test_user = new()\n\
        def test_d():\n    make()\ndef test_e():\n    read(TEST_TOPIC)\n";
    const LOOP: &str = "for (const n of [1]) {\n  it(`sums ${n}`, () => {});\n}\n";

    const SHOP: &str = "import json\nQUERY = 'SELECT 1'\ndef stored(db):\n    return db.run(QUERY)\n\
        def tax(n):\n    return json.loads(n)\nclass Order:\n    ordering = 'id'\n    def total(self):\n        pass\n\
        @on_save\ndef audit():\n    tax(1)\ndef price():\n    pass\n\
        def discount(stored):\n    pass\ndef upgrade():\n    pass\n\
        def status():\n    pass\ndef place():\n    Row(\n        status=status(),\n    )\n";
    const PRICES: &str = "from shop import stored, price as cost\ndef test_f():\n    cost()\ndef test_g():\n    get('/')\n\
        def test_h():\n    status()\ndef test_i():\n    place()\n";

    fn selected(file: &str, numbers: &[usize], are_all: bool) -> String {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("conftest.py", CONFTEST),
            ("test_orders.py", ORDERS),
            ("test_users.py", USERS),
            ("cart.test.js", CART),
            ("b/test_helped.py", HELPED),
            ("b/loop.test.js", LOOP),
            ("shop.py", SHOP),
            ("migration.py", "def upgrade():\n    pass\n"),
            ("b/test_prices.py", PRICES),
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
            "b/test_prices.py::test_f",
            "b/test_prices.py::test_g",
            "b/test_prices.py::test_h",
            "b/test_prices.py::test_i",
        ];
        let shop = root.path().join("shop.py");
        let functions = Functions::of(&[("b/test_prices.py::test_g", shop.to_str().unwrap(), "stored")]);
        let selected = Sources::of(&change).touched(&tests.map(String::from), are_all, &functions);
        if selected.len() == tests.len() {
            return "all".into();
        }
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
            ("conftest.py", &[4], "all"),
            ("b/test_helped.py", &[4], "test_e"),
            ("b/test_helped.py", &[6], "test_d"),
            ("b/test_helped.py", &[1], "test_d test_e"),
            ("b/test_helped.py", &[3], ""),
        ] {
            assert_eq!(selected(file, lines, false), expected, "{file} {lines:?}");
        }
    }

    #[test]
    fn a_line_of_the_application_selects_the_tests_that_were_seen_there_or_name_it_and_in_doubt_all() {
        for (line, expected) in [
            (4, "test_g"),
            (2, "test_g"),
            (15, "test_f"),
            (6, "all"),
            (1, "all"),
            (8, "all"),
            (10, "all"),
            (13, "all"),
            (17, "all"),
            (19, "all"),
            (21, "test_h test_i"),
        ] {
            assert_eq!(selected("shop.py", &[line], false), expected, "line {line}");
        }
    }

    #[test]
    fn any_file_but_prose_may_matter() {
        assert!(
            ["requirements.txt", "go.mod", "db/002.yaml", "gone.py", "tests/SAMPLE", "Makefile", "bin/setup"]
                .into_iter()
                .all(may_matter_to_any_test)
        );
        assert!(
            !["README.md", "docs/a.png", ".gitignore", ".github/ci.yml", "LICENSE"]
                .into_iter()
                .any(may_matter_to_any_test)
        );
    }

    #[test]
    fn a_new_test_whose_name_is_not_in_the_source_selects_its_file() {
        assert_eq!([false, true].map(|are_all| selected("b/loop.test.js", &[2], are_all)), ["", "sums 1"]);
    }
}
