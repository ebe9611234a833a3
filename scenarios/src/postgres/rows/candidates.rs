//! Values that a CHECK constraint might accept for a column, guessed from its type and from the
//! constants in the constraint.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use rand::{Rng, RngExt};
use regex_lite::Regex;

use super::builder::{Row, RowBuilder};
use super::cell::Cell;
use super::values;
use crate::mint;
use crate::mint::contacts;
use crate::postgres::client::table::{Column, Kind};
use crate::run::ColumnRule;

const LONGEST_TEXT: usize = 4096;

#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static CONSTANT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"'((?:[^']|'')*)'|\b(\d+(?:\.\d+)?)\b").unwrap());

/// The candidates for one column, the likeliest first. An identity gets no value that a test might use.
pub fn candidates(builder: &RowBuilder<'_>, row: &Row, column: &Column, check: &str, rng: &mut impl Rng) -> Vec<Cell> {
    let name = &column.name;
    let roles = builder.roles;
    if matches!(roles.rules.column(&roles.table.name, name), Some(ColumnRule::Value(_))) {
        return vec![];
    }
    let is_fresh = row.fresh.contains(name) && (roles.is_written || roles.is_tested(column));
    let is_key = roles.table.uniques.iter().any(|unique| unique.nulls_collide && unique.columns.contains(name));
    let null = (column.nullable && !is_key && !row.marks.contains(name)).then_some(Cell::Null);
    if roles.table.is_foreign_key(name) || builder.links.contains_key(name) {
        return null.into_iter().collect();
    }
    let constants = CONSTANT.captures_iter(check).filter_map(|found| found.get(1).or(found.get(2)));
    let constants: Vec<_> = constants.map(|constant| constant.as_str().replace("''", "'")).collect();
    let texts = match column.kind() {
        _ if !is_fresh && !column.choices().is_empty() => column.choices(),
        Kind::Text => texts(column, &constants, is_fresh || roles.is_identity(column, None), rng),
        Kind::SmallInteger | Kind::Integer | Kind::Decimal => numbers(column, &constants, is_fresh, rng),
        Kind::Date | Kind::Timestamp => times(&constants, is_fresh, rng),
        Kind::Uuid => (0..16).map(|_| mint::uuid(rng)).collect(),
        Kind::Json => {
            let mut value = || serde_json::Value::from(mint::text(rng, "", usize::MAX));
            let keyed: serde_json::Map<_, _> = constants.iter().map(|key| (key.clone(), value())).collect();
            vec!["{}".into(), "[]".into(), format!("[{}]", value()), serde_json::Value::from(keyed).to_string()]
        }
        Kind::Array if ["_text", "_varchar", "_int2", "_int4", "_int8", "_numeric"].contains(&&*column.type_name) => {
            vec![format!("{{{}}}", rng.random_range(20_000..32_000))]
        }
        Kind::Array if column.type_name == "_uuid" => vec![format!("{{{}}}", mint::uuid(rng))],
        Kind::Bytes => {
            let bytes = |length| format!("\\x{}", hex::encode((0..length).map(|_| rng.random()).collect::<Vec<u8>>()));
            lengths(&constants).map(bytes).collect()
        }
        _ => vec![values::invent(column, rng)],
    };
    null.into_iter().chain(texts.into_iter().map(Cell::Text)).collect()
}

fn lengths(constants: &[String]) -> impl Iterator<Item = usize> {
    let lengths = constants.iter().filter_map(|constant| constant.parse::<usize>().ok());
    lengths
        .flat_map(|length| [length, length.saturating_add(1), length.saturating_sub(1)])
        .filter(|length| (1..=LONGEST_TEXT).contains(length))
}

fn texts(column: &Column, constants: &[String], is_identity: bool, rng: &mut impl Rng) -> Vec<String> {
    let mut texts = if is_identity { vec![] } else { constants.to_vec() };
    for constant in constants {
        let word = mint::text(rng, "", usize::MAX);
        if constant.contains('%') {
            texts.push(constant.replace('%', &word));
        }
        texts.extend(matching(constant, rng));
    }
    for like in ["a", "A", "aaaaaaaa@example.com", "https://example.com/aaaaaaaa", "1"] {
        texts.push(mint::text(rng, like, column.room()));
    }
    for length in lengths(constants) {
        texts.extend(["x", "X", "1"].map(|class| mint::text(rng, &class.repeat(length), length)));
    }
    let written = constants.join(" ");
    let texts = texts.iter().filter_map(|text| contacts::confined(rng, text, &written, column.room()));
    texts.filter(|text| text.chars().count() <= column.room()).collect()
}

/// A long string that matches `pattern`, if that is a regular expression that many strings match.
fn matching(pattern: &str, rng: &mut impl Rng) -> Option<String> {
    const REPEATS: u32 = 12;
    let body = pattern.trim_start_matches('^').trim_end_matches('$');
    let generator =
        rand_regex::Regex::compile(&body.replace(r"\d", "[[:digit:]]").replace(r"\w", "[[:word:]]"), REPEATS).ok()?;
    let readable =
        |text: String| text.chars().map(|c| if c.is_ascii_graphic() || c == ' ' { c } else { 'x' }).collect::<String>();
    if generator.capacity() > LONGEST_TEXT {
        return None;
    }
    let mut samples: Vec<_> = (0..8).map(|_| readable(rng.sample(&generator))).collect();
    samples.dedup();
    samples.into_iter().max_by_key(String::len).filter(|text| text != body)
}

fn numbers(column: &Column, constants: &[String], is_identity: bool, rng: &mut impl Rng) -> Vec<String> {
    let most = match &*column.type_name {
        "int2" => f64::from(i16::MAX),
        "int4" => f64::from(i32::MAX),
        _ => 1e15,
    };
    let mut bounds: Vec<f64> = constants
        .iter()
        .filter_map(|constant| constant.parse().ok())
        .filter(|bound: &f64| bound.abs() < most)
        .collect();
    let numbers: Vec<f64> = if is_identity {
        // Only a wide gap has values that tests are unlikely to use.
        bounds.extend([0.0, most.min(1e9)]);
        bounds.sort_by(f64::total_cmp);
        let gaps: Vec<_> = bounds.windows(2).filter(|gap| gap[1] - gap[0] > 100.0).rev().collect();
        (0..16).flat_map(|_| &gaps).map(|gap| rng.random_range(gap[0].midpoint(gap[1])..gap[1]).floor()).collect()
    } else {
        let near = bounds.iter().flat_map(|bound| [*bound, bound + 1.0, bound - 1.0]);
        [1.0, 2.0, 0.0].into_iter().chain(near).chain([0.5, 100.0]).collect()
    };
    let fits = |number: &f64| number.abs() < most && (column.kind() == Kind::Decimal || number.fract() == 0.0);
    numbers.into_iter().filter(fits).map(|number| number.to_string()).collect()
}

fn times(constants: &[String], is_identity: bool, rng: &mut impl Rng) -> Vec<String> {
    let now = Timestamp::now();
    let named =
        constants.iter().filter_map(|constant| format!("{}T00:00Z", constant.get(..10)?).parse::<Timestamp>().ok());
    let mut named: Vec<_> = named.collect();
    named.sort_by_key(|time| time.duration_since(now).abs());
    named.dedup();
    let mut shifted = |time: Timestamp, hours: i64| {
        let jitter = if is_identity {
            SignedDuration::from_micros(rng.random_range(1..3_600_000_000))
        } else {
            SignedDuration::ZERO
        };
        time.checked_add(SignedDuration::from_hours(hours) + jitter).ok().map(|time| time.to_string())
    };
    let around_now = [0, 24, -24, 48].map(|hours| (now, hours));
    let around_named = named.into_iter().flat_map(|time| [(time, 36), (time, -36), (time, 12)]);
    around_now.into_iter().chain(around_named).filter_map(|(time, hours)| shifted(time, hours)).collect()
}
