//! What the name of a test says about it, whichever runner gave the name.

/// A subtest's name is its parent's, a `/` and its own. A `/` ahead of the first `::` is part of a path.
#[derive(Clone, Copy)]
pub struct TestName<'a>(pub &'a str);

impl<'a> TestName<'a> {
    /// The tests that it is a subtest of, the outermost first.
    pub fn parents(self) -> impl Iterator<Item = &'a str> {
        let (place, rest) = self.0.split_once("::").unwrap_or_default();
        // A test of Go's root package has no path, and a `::` in its name is part of a subtest's.
        let is_go_test = |name: &str| ["Test", "Example", "Fuzz"].iter().any(|word| name.starts_with(word));
        let start = if is_go_test(place) && !place.contains('.') && !is_go_test(rest) { 0 } else { place.len() };
        self.0.match_indices('/').filter(move |(at, _)| *at > start).map(move |(at, _)| &self.0[..at])
    }

    pub fn with_parents(self) -> impl Iterator<Item = &'a str> {
        self.parents().chain([self.0])
    }

    /// Whether it is `other`, or one of its subtests.
    pub fn is_within(self, other: &str) -> bool {
        self.0.starts_with(other) && self.with_parents().any(|name| name == other)
    }

    /// The name without what tells the cases of one parametrised test apart.
    pub fn family(self) -> &'a str {
        let test = self.0;
        // pytest puts the case in brackets.
        let test = test.split_once('[').filter(|_| test.ends_with(']')).map_or(test, |(start, _)| start);
        let (place, path) = test.rsplit_once("::").unwrap_or(("", test));
        // Go has cases as subtests. testify's suites have whole tests there, which are named as tests are.
        let is_go = path.starts_with("Test") && !place.ends_with("js") && !place.ends_with("ts");
        let is_case = |part: &str| if is_go { !part.starts_with("Test") } else { part.parse::<u32>().is_ok() };
        let cases = path.match_indices('/').find(|(at, _)| path[at + 1..].split('/').next().is_some_and(is_case));
        cases.map_or(test, |(at, _)| &test[..test.len() - path.len() + at])
    }
}

/// Whether `name` holds the whole name of one of the tests, whatever the case and the punctuation.
pub fn is_made_from(name: &str, tests: &[String]) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let name = letters(name);
    let mut own_names = tests.iter().filter_map(|test| TestName(test).family().rsplit([':', '/']).next()).map(letters);
    // A shorter one could be there by chance.
    own_names.any(|own| own.len() >= 6 && name.contains(&own))
}

/// Whether `place`, a `file:line`, is in the test's own file. A Go test's name has no file in it.
pub fn is_in_file_of(test: &str, place: &str) -> bool {
    place.rsplit_once(':').is_some_and(|(file, _)| test.starts_with(file) || file.ends_with("_test.go"))
}

/// Whether `place`, a `file:line`, is in a module of fixtures or helpers for tests. The test's own file does not count,
/// since a small application may be in it.
pub fn supports_tests(place: &str, test: &str) -> bool {
    let file = place.rsplit_once(':').map_or(place, |(file, _)| file).to_lowercase();
    let (folders, name) = file.rsplit_once('/').unwrap_or(("", &file));
    let is_among_tests = folders.split('/').any(|folder| ["test", "tests", "spec", "__tests__"].contains(&folder));
    let is_helper = ["fixture", "factor", "helper", "support", "util", "test_"].iter().any(|word| file.contains(word));
    (name == "conftest.py" || (is_among_tests && is_helper)) && !is_in_file_of(test, place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_belong_to_their_test_and_tests_do_not_belong_to_their_group() {
        for (test, expected) in [
            ("tests/test_a.py::test_b[x/y::z]", "tests/test_a.py::test_b"),
            ("pkg/db::TestLock/pgx/v5", "pkg/db::TestLock"),
            ("TestSuite/TestLock/empty", "TestSuite/TestLock"),
            ("a.OrderTest::saves/2", "a.OrderTest::saves"),
            ("a.test.js::Test helpers/saves an order", "a.test.js::Test helpers/saves an order"),
            ("", ""),
        ] {
            assert_eq!(TestName(test).family(), expected);
        }
    }

    #[test]
    fn a_folder_is_no_parent() {
        let test = TestName("pkg/db::TestLock/pgx/v5");
        assert_eq!(Vec::from_iter(test.parents()), ["pkg/db::TestLock", "pkg/db::TestLock/pgx"]);
        assert!(test.is_within("pkg/db::TestLock") && !test.is_within("pkg") && !test.is_within("pkg/db::Test"));
        assert!(TestName("TestCast/id::text").is_within("TestCast") && !TestName("Tests/a.py::b").is_within("Tests"));
    }

    #[test]
    fn a_name_is_made_from_a_test_only_if_it_holds_all_of_its_name() {
        let tests = ["t.py::test_refunds[1]".to_string(), "a.js::orders/adds".into()];
        assert!(is_made_from("events-Test-Refunds", &tests));
        assert!(!is_made_from("refunds", &tests) && !is_made_from("adds", &tests) && !is_made_from("orders", &tests));
    }

    #[test]
    fn helpers_of_tests_are_known_by_their_place() {
        for (place, is_support) in [
            ("conftest.py:3", true),
            ("shop/tests/fixtures/orders.py:3", true),
            ("tests/utils/user.py:3", true),
            ("tests/test_a.py:3", false),
            ("tests/app.py:3", false),
            ("shop/utils.py:3", false),
        ] {
            assert_eq!(supports_tests(place, "tests/test_a.py::test_b"), is_support, "{place}");
        }
    }
}
