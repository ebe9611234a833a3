//! What the name of a test says about it, whichever runner gave the name.

/// The name without what tells the cases of one parametrised test apart.
pub fn family(test: &str) -> &str {
    // pytest puts the case in brackets.
    let test = test.split_once('[').filter(|_| test.ends_with(']')).map_or(test, |(start, _)| start);
    let (place, path) = test.rsplit_once("::").unwrap_or(("", test));
    // Go has cases as subtests. testify's suites have whole tests there, which are named as tests are.
    let is_go = path.starts_with("Test") && !place.ends_with("js") && !place.ends_with("ts");
    let is_case = |part: &str| if is_go { !part.starts_with("Test") } else { part.parse::<u32>().is_ok() };
    let cases = path.match_indices('/').find(|(at, _)| path[at + 1..].split('/').next().is_some_and(is_case));
    cases.map_or(test, |(at, _)| &test[..test.len() - path.len() + at])
}

/// The names of the tests that this one is a subtest of.
pub fn parents(test: &str) -> impl Iterator<Item = &str> {
    let start = test.find("::").unwrap_or(0);
    test.match_indices('/').filter(move |(at, _)| *at > start).map(|(at, _)| &test[..at])
}

/// Whether `name` holds the whole name of one of the tests, whatever the case and the punctuation.
pub fn is_made_from(name: &str, tests: &[String]) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let name = letters(name);
    let mut own_names = tests.iter().filter_map(|test| family(test).rsplit([':', '/']).next()).map(letters);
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
            assert_eq!(family(test), expected);
        }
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
