//! Finds the sleeps in a source file. It goes by lines and indentation, which serves for nine
//! languages as long as the code is formatted.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::judge::language::{self, Language};

#[derive(Clone)]
pub struct Sleep {
    pub file: String,
    pub line: usize,
    pub code: String,
    pub language: &'static Language,
    pub milliseconds: Option<f64>,
    /// The named functions and tests around it, innermost first.
    pub within: Vec<String>,
    pub is_in_poll: bool,
    pub is_in_test_code: bool,
    /// The tests in which a hook saw it.
    pub seen_in: BTreeSet<String>,
}

struct Patterns {
    header: Regex,
    conditional_loop: Regex,
    counted_loop: Regex,
    way_out: Regex,
    sleep_helper: Regex,
    token: Regex,
    test_path: Regex,
}

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |text| Regex::new(text).unwrap();
    Patterns {
        header: pattern(
            r#"\b(?:def|func|fn|fun|function)\s+(?:\([^)]*\)\s*)?(\w+|`[^`]+`)|\b(?:test|it|Run|run)\b[\s(]+["'`]([^"'`]+)|\b(?:void|Task)\s+(\w+)\s*\(|^(\w+)\(\)\s*\{"#,
        ),
        conditional_loop: pattern(
            r"(?i)^\s*(while|until|loop|do|rescue|repeat)\b|^\s*for\s*(\{|[^;]*[<!(][^;]*\{)|\bsleep\b.*\s(until|while)\s",
        ),
        counted_loop: pattern(r"(?i)^\s*(for|foreach)\b|\.times\b"),
        way_out: pattern(r"(?i)\b(break|return|exit)\b"),
        sleep_helper: pattern(r"(?i)\b(const|let|def|func|fn|fun|function)\s+(sleep|delay|wait)\b"),
        token: pattern(r"\d[\d_]*(\.\d+)?|\.\d+|[A-Za-z_]\w*|/"),
        test_path: pattern(
            r"(?i)(^|[/_.-])(tests?|specs?|e2e|testing|testutils?|conftest|__tests__|integration|it)([/_.-]|$)|(?-i:(Tests?|IT|Spec)\.\w+$)",
        ),
    }
});

pub fn sleeps_in(file: &str, source: &str) -> Vec<Sleep> {
    let Some(language) = language::of(file) else { return vec![] };
    let Ok(call) = Regex::new(&format!(r"(?P<sql>\bpg_sleep\()|{}", language.sleep)) else { return vec![] };
    let lines: Vec<_> = source.lines().collect();
    let mut sleeps = vec![];
    let mut in_long_string = false;
    for (at, line) in lines.iter().enumerate() {
        let was_in_long_string = in_long_string;
        in_long_string ^= line.matches("\"\"\"").count() % 2 == 1;
        let Some((found, is_sql)) =
            call.captures(line).and_then(|found| Some((found.get(0)?, found.name("sql").is_some())))
        else {
            continue;
        };
        let before = &line[..found.start()];
        let is_quoted =
            was_in_long_string || ['"', '\'', '`'].iter().any(|quote| before.matches(*quote).count() % 2 == 1);
        let is_comment =
            before.contains(language.comment) || before.trim_start().starts_with(['*']) || before.contains("/*");
        let around = enclosing(&lines, at);
        let defines_helper = [at].iter().chain(around.first()).any(|at| PATTERNS.sleep_helper.is_match(lines[*at]));
        if is_comment || (is_quoted && !is_sql) || defines_helper {
            continue;
        }
        let name = |at: &usize| name_in(lines[*at]);
        let is_closure = |at: &usize| ["func(", "=> {", "-> {"].iter().any(|opener| lines[*at].contains(opener));
        let mut in_function =
            [at].into_iter().chain(around.iter().copied().take_while(|at| name(at).is_none() && !is_closure(at)));
        sleeps.push(Sleep {
            file: file.into(),
            line: at + 1,
            code: line.trim().into(),
            language,
            milliseconds: milliseconds(
                found.as_str(),
                &line[found.end()..],
                if is_sql { 1000.0 } else { language.unit },
                &lines,
            ),
            within: names_around(&lines, at),
            seen_in: BTreeSet::new(),
            is_in_poll: in_function.any(|at| is_poll(&lines, at, language)),
            is_in_test_code: is_test_code(file) || lines[..at].iter().any(|line| line.contains("#[cfg(test)]")),
        });
    }
    sleeps
}

pub fn is_test_code(file: &str) -> bool {
    PATTERNS.test_path.is_match(file)
}

pub fn name_in(header: &str) -> Option<String> {
    Some(PATTERNS.header.captures(header)?.iter().skip(1).flatten().next()?.as_str().trim_matches('`').into())
}

/// The named functions and tests around line `at`, innermost first.
pub fn names_around(lines: &[&str], at: usize) -> Vec<String> {
    [at].iter().chain(&enclosing(lines, at)).filter_map(|at| name_in(lines[*at])).collect()
}

/// The tests that have the first of `names` that any has.
pub fn tests_named<'a>(names: &[String], tests: &[&'a str]) -> Option<Vec<&'a str>> {
    let is_named = |test: &str, name: &str| {
        test.replace(' ', "_").split([':', '/', '[', '(', '.']).any(|part| part == name.replace(' ', "_"))
            || test.ends_with(name)
    };
    let named = names.iter().map(|name| tests.iter().copied().filter(|test| is_named(test, name)).collect::<Vec<_>>());
    named.into_iter().find(|named| !named.is_empty())
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The lines that open the blocks around line `at`, innermost first.
pub fn enclosing(lines: &[&str], at: usize) -> Vec<usize> {
    let mut depth = indentation(lines[at]);
    let opens = |above: &usize| {
        // A lone bracket belongs to the line before it, and so does the end of a long signature.
        let line = lines[*above];
        let is_outer = indentation(line) < depth && !matches!(line.trim(), "" | "{") && !line.trim().starts_with(')');
        depth = if is_outer { indentation(line) } else { depth };
        is_outer
    };
    (0..at).rev().filter(opens).collect()
}

/// Whether line `at` opens a loop that ends on a condition. A loop that only goes through a list is not a poll.
fn is_poll(lines: &[&str], at: usize, language: &Language) -> bool {
    let line = lines[at].split(language.comment).next().unwrap_or_default();
    let mut body = lines[at + 1..]
        .iter()
        .take_while(|inner| matches!(inner.trim(), "" | "{") || indentation(inner) > indentation(line));
    let is_over_list = [" range ", " of ", " in ", " : "].iter().any(|word| line.contains(word));
    (PATTERNS.conditional_loop.is_match(line) && !is_over_list)
        || line.trim_start().starts_with("while")
        || (PATTERNS.counted_loop.is_match(line) && body.any(|inner| PATTERNS.way_out.is_match(inner)))
}

/// A sleep's duration, as the product of its numbers, its units and the file's own constants.
fn milliseconds(call: &str, rest: &str, bare_unit: f64, lines: &[&str]) -> Option<f64> {
    let mut depth = 0;
    let ends = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth < 0 || (depth == 0 && ";,#&|".contains(c))
    };
    let argument = rest.split(ends).next()?.split(" until ").next()?.split("//").next()?;
    let constant = |name: &str| {
        let assignment = Regex::new(&format!(r"^\s*(\w+\s+)*{name}\b[^=(]*=([^=#;]+)")).ok()?;
        lines.iter().find_map(|line| Some(assignment.captures(line)?.get(2)?.as_str().split("//").next()?.to_string()))
    };
    let expanded = PATTERNS.token.replace_all(argument, |token: &regex_lite::Captures<'_>| {
        Some(&token[0])
            .filter(|token| token.starts_with(|c: char| c.is_alphabetic() || c == '_'))
            .and_then(constant)
            .unwrap_or_else(|| token[0].into())
    });
    if expanded.contains(['+', '-', ',', '<']) || expanded.contains("**") {
        return None;
    }
    let mut amount = None;
    let mut divides = false;
    for token in PATTERNS.token.find_iter(&expanded).map(|token| token.as_str()) {
        if let Ok(number) = token.replace('_', "").parse::<f64>() {
            amount = Some(if divides { amount.unwrap_or(1.0) / number } else { amount.unwrap_or(1.0) * number });
        }
        divides = token == "/";
    }
    let words = format!("{call}{expanded}").to_lowercase();
    let units = [("nano", 1e-6), ("micro", 1e-3), ("milli", 1.0), ("second", 1e3), ("secs", 1e3), ("minute", 6e4)];
    match units.into_iter().find(|(word, _)| words.contains(word)) {
        Some((_, unit)) if amount.is_some() || expanded.trim().starts_with("time.") => {
            Some(amount.unwrap_or(1.0) * unit)
        }
        // A name that was not resolved may be a factor.
        _ if expanded.contains(|c: char| c.is_alphabetic()) => None,
        _ => Some(amount? * bare_unit),
    }
}

impl Sleep {
    /// Whether a test may rely on its length, which only a run can show.
    pub fn is_suspect(&self) -> bool {
        !self.seen_in.is_empty() || (self.is_in_test_code && !self.is_in_poll)
    }

    /// The tests that run it, or else that it is written in. For an unseen sleep in a helper that is all of them.
    pub fn tests_among<'a>(&self, tests: &[&'a str]) -> Vec<&'a str> {
        if self.seen_in.is_empty() {
            tests_named(&self.within, tests).unwrap_or_else(|| tests.into())
        } else {
            tests.iter().copied().filter(|test| self.seen_in.contains(*test)).collect()
        }
    }

    /// Whether the sleep is long enough to account for the delay that a test tolerates.
    pub fn could_explain(&self, tolerance_ms: Option<u64>) -> bool {
        self.milliseconds.zip(tolerance_ms).is_none_or(|(sleep, tolerance)| tolerance as f64 <= sleep * 2.0 + 50.0)
    }
}
