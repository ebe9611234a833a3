//! Globs over names, and constant regular expressions.

/// Only `*` and `?` are special, since a pytest id has brackets. Both match a `/`, as in a Go subtest's name.
pub fn wildcard(glob: &str) -> glob::Pattern {
    let mut letters: Vec<_> = glob.replace('[', "[[]").chars().collect();
    // To the library `**` means any directories, and is an error inside a name.
    letters.dedup_by(|next, last| (*last, *next) == ('*', '*'));
    glob::Pattern::new(&String::from_iter(letters)).unwrap_or_default()
}

#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
pub fn regex(source: &str) -> regex_lite::Regex {
    regex_lite::Regex::new(source).unwrap()
}

#[test]
fn only_stars_and_question_marks_are_special() {
    for (glob, name) in [("t[a-c]*", "t[a-c]/x"), ("a**b", "a/.x/b"), ("caf?", "café"), (r"[!{a,b}\]", r"[!{a,b}\]")] {
        assert!(wildcard(glob).matches(name), "{glob}");
    }
    assert!(!wildcard("t[a-c]").matches("tb") && !wildcard("a/**/b").matches("a/b") && !wildcard("a").matches("A"));
}
