//! Follows a changed line of the application to the tests that run it.
//!
//! The rehearsal has seen which functions lead to each test's statements. Any other function or constant is followed by
//! its name, up to such a function or to test code. Where a name cannot tell, any test may run the line.

use std::collections::BTreeSet;

use super::sources::{Lines, Place, Sources, assigned_by, is_decorator, names_of, words};
use crate::judge::change::scan::{enclosing, is_test_code, name_in};
use crate::runner::{Functions, Seen};

#[derive(Default)]
pub struct Reach<'a> {
    pub tests: Vec<&'a str>,
    /// The lines of test code that lead to it.
    pub callers: Vec<Place<'a>>,
}

/// `None` if any test may run it.
pub fn reach<'a>(
    changed: Place<'a>,
    sources: &Sources<'a>,
    lines: &Lines<'_>,
    functions: &'a Functions,
) -> Option<Reach<'a>> {
    let (mut unread, mut read, mut reach) = (vec![changed], BTreeSet::new(), Reach::default());
    while let Some((path, at)) = unread.pop() {
        let source = &lines[path];
        let (names, statement) = names_of(source, at);
        if is_test_code(path) {
            reach.callers.push((path, at));
            continue;
        } else if !read.insert((path, statement, names.is_empty().then_some(at))) {
            continue;
        }
        let seen = functions.tests_in(&sources.as_hooks_name(path), &functions_around(source, at, &names));
        let name = names.first().map(String::as_str).or(assigned_by(source[statement]));
        let mut uses = sources.uses_at((path, at), name, lines);
        // Another file may define something of the same name.
        uses.retain(|(path, at)| !name.is_some_and(|name| only_defines(lines[path][*at], name)));
        match seen {
            Seen::ForAll => return None,
            Seen::In(tests) => {
                reach.tests.extend(tests);
                // A test may call it in a way that sends nothing yet.
                uses.retain(|(path, _)| is_test_code(path));
            }
            Seen::Never if uses.is_empty() || may_run_unnamed(source, statement) => return None,
            Seen::Never => {}
        }
        unread.extend(uses);
    }
    Some(reach).filter(|reach| !reach.tests.is_empty() || !reach.callers.is_empty())
}

/// In `f(status=status(1))` the name is given a value, and is used too.
fn only_defines(line: &str, name: &str) -> bool {
    (name_in(line).as_deref() == Some(name) || assigned_by(line) == Some(name))
        && words(line).filter(|word| *word == name).count() == 1
}

/// A method, or a function that is given to a name, has no keyword. Its name is the last word ahead of its parameters.
fn functions_around<'a>(source: &[&'a str], at: usize, with_keyword: &'a [String]) -> Vec<&'a str> {
    let outermost = enclosing(source, at).into_iter().rev().take(2).map(|at| source[at]);
    let heads = outermost.filter_map(|line| line.split_once('(')?.0.split(['=', ':']).next());
    match with_keyword {
        [] => heads.filter_map(|head| words(head).last()).collect(),
        names => names.iter().map(String::as_str).collect(),
    }
}

/// Whether the definition is a method or has a decorator, so that a framework or an interface may call it.
fn may_run_unnamed(source: &[&str], at: usize) -> bool {
    source[at].starts_with(char::is_whitespace)
        || source[at].starts_with("func (")
        || at.checked_sub(1).is_some_and(|above| is_decorator(source[above]) || source[above].starts_with(')'))
}
