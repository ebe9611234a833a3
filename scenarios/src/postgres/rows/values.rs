//! Values for a column, by type, in the text form that Postgres reads.

use jiff::{SignedDuration, Timestamp};
use rand::{Rng, RngExt};

use crate::heuristics::names::{names_a_phone, names_a_port};
use crate::mint;
use crate::mint::contacts;
use crate::postgres::client::table::{Column, Kind};
use crate::postgres::sql::Operator;

/// What Postgres reads as the current time.
pub const NOW: &str = "now";

/// How far a row departs from its template. Each step is tried when the server rejects the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deviation {
    Full,
    /// Minted text keeps its prefix and its length.
    Gentle,
    /// Also ignores what the read asks for.
    Plain,
}

pub struct Minted {
    pub text: String,
    pub strength: Strength,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strength {
    /// No one else can have this value.
    Unmistakable,
    /// The type leaves little room, so it is merely unlikely.
    Unlikely,
    /// A document or list in which the identities, if any, are new.
    Partial,
}

/// A new identity shaped like `template`. Some types cannot carry one.
pub fn mint(
    column: &Column,
    template: Option<&str>,
    deviation: Deviation,
    is_sought: &impl Fn(&str) -> bool,
    rng: &mut impl Rng,
) -> Option<Minted> {
    use Strength::*;
    let bound = |upper: bool| {
        let constraints = column
            .constraints()
            .iter()
            .filter(|predicate| predicate.is_range() && matches!(predicate.test, Operator::Below { .. }) == upper);
        constraints.flat_map(|predicate| &predicate.values).find_map(|value| value.parse::<i32>().ok())
    };
    let (text, strength) = match column.kind() {
        _ if names_a_port(&column.name) && template.is_none_or(|port| port.parse::<u16>().is_ok()) => return None,
        Kind::Text | Kind::Integer
            if names_a_phone(&column.name)
                && let Some(like) = template.filter(|it| is_short_number(it)) =>
        {
            let number = contacts::phone(rng, like);
            if number.len() > column.room() || column.type_name == "int4" {
                return None;
            }
            (number, Unlikely)
        }
        Kind::Text => {
            let gentle = template.filter(|_| deviation > Deviation::Full);
            let text = match gentle {
                Some(template) => mint::tail(rng, template, column.room()),
                None => mint::text(rng, template.unwrap_or_default(), column.room()),
            };
            if template == Some(&text) {
                return None;
            }
            let strength = if gentle.is_none() && mint::is_unmistakable(&text) { Unmistakable } else { Unlikely };
            (text, strength)
        }
        Kind::Uuid => (mint::uuid(rng), Unmistakable),
        Kind::Integer | Kind::SmallInteger | Kind::Decimal if bound(true).is_some() => {
            let (lowest, highest) = (bound(false).unwrap_or(0).saturating_add(1), bound(true)?);
            // In a narrow range, any value may be one that a test uses.
            if highest.checked_sub(lowest)? <= 100 {
                return None;
            }
            (rng.random_range(lowest..highest).to_string(), Unlikely)
        }
        Kind::Integer => {
            let like = template.filter(|_| column.type_name == "int8").and_then(|like| like.parse().ok());
            let text = mint::number_like(rng, like.unwrap_or(0)).to_string();
            let strength = if mint::is_unmistakable(&text) { Unmistakable } else { Unlikely };
            (text, strength)
        }
        Kind::SmallInteger => (rng.random_range(20_000..32_000).to_string(), Unlikely),
        Kind::Decimal => {
            (rng.random_range(101..=if deviation == Deviation::Full { 99_999 } else { 999 }).to_string(), Unlikely)
        }
        Kind::Bytes => {
            let length = template.map_or(16, |hex| (hex.len() / 2).saturating_sub(1).clamp(8, 64));
            (format!("\\x{}", hex::encode((0..length).map(|_| rng.random()).collect::<Vec<u8>>())), Unmistakable)
        }
        // The same month is the same partition, if the table has any.
        Kind::Date
            if deviation > Deviation::Full
                && let Some(month) = template.and_then(|date| date.get(..8)) =>
        {
            (format!("{month}{:02}", rng.random_range(1..=28)), Unlikely)
        }
        Kind::Date => (remote_days(rng).next()?, Unlikely),
        Kind::Timestamp => (NOW.into(), Unlikely),
        Kind::Json => {
            let mut document = serde_json::from_str(template?).ok()?;
            mint::json(rng, "", &mut document, is_sought);
            (document.to_string(), Partial)
        }
        Kind::Array => ("{}".into(), Partial),
        Kind::Range => (remote_range(column, rng)?, Unlikely),
        Kind::Other if column.type_name == "inet" => (contacts::ipv6(rng), Unlikely),
        Kind::Boolean | Kind::Other => return None,
    };
    Some(Minted { text, strength })
}

fn is_short_number(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_alphabetic) && contacts::find(text).is_empty()
}

/// Successive days so far in the past that no test uses them.
pub fn remote_days<R: Rng>(rng: &mut R) -> impl Iterator<Item = String> + use<R> {
    let (year, month, day) = (rng.random_range(1901..1960), rng.random_range(1..=12), rng.random_range(1..=20));
    (day..=28).map(move |day| format!("{year}-{month:02}-{day:02}"))
}

/// A short range that overlaps none that a test would use.
fn remote_range(column: &Column, rng: &mut impl Rng) -> Option<String> {
    let name = &column.type_name;
    let range = if name.starts_with("int") || name.starts_with("num") {
        let start = mint::number(rng);
        format!("[{start},{})", start + 1)
    } else if name.starts_with("ts") || name.starts_with("date") {
        let mut days = remote_days(rng);
        format!("[{},{})", days.next()?, days.next()?)
    } else {
        return None;
    };
    Some(if name.ends_with("multirange") { format!("{{{range}}}") } else { range })
}

/// Makes a minted value sort ahead of those that tests use, where its type leaves room.
pub fn put_ahead(column: &Column, minted: &mut String, descending: bool) {
    match column.kind() {
        Kind::Uuid => minted.replace_range(..4, if descending { "ffff" } else { "0000" }),
        Kind::Text if minted.chars().count() + 4 <= column.room() && !minted.contains("://") => {
            let ahead = format!("{}{minted}", if descending { "zzzz" } else { "0000" });
            let count = |text: &str| contacts::find(text).len();
            if contacts::strangers(&ahead, minted).is_empty() && count(&ahead) == count(minted) {
                *minted = ahead;
            }
        }
        _ => {}
    }
}

/// An unremarkable value, for a column that needs one and has no template.
pub fn invent(column: &Column, rng: &mut impl Rng) -> String {
    if let Some(first) = column.choices().into_iter().next() {
        return first;
    }
    match (column.kind(), &*column.type_name) {
        (Kind::Text, _) => return mint::text(rng, "", column.room()),
        (Kind::Uuid, _) => return mint::uuid(rng),
        (_, "bit" | "varbit") => return "0".repeat(usize::try_from(column.modifier).unwrap_or(1).min(1024)),
        (_, "vector" | "halfvec") => {
            return format!("[{}]", vec!["1"; usize::try_from(column.modifier).unwrap_or(1)].join(","));
        }
        (Kind::Range, _) if let Some(range) = remote_range(column, rng) => return range,
        _ if let Some(fields) = column.fields => return format!("({})", ",".repeat(fields.saturating_sub(1))),
        (Kind::Date | Kind::Timestamp, _) | (_, "time" | "timetz") => NOW,
        (Kind::Json | Kind::Array, _) => "{}",
        (Kind::Bytes, _) => "\\x00",
        (_, "interval") => "1 second",
        (_, "inet" | "cidr") => "192.0.2.1",
        (_, "macaddr" | "macaddr8") => "02:00:00:00:00:01",
        (_, "point") => "(0,0)",
        (_, "box" | "lseg" | "line" | "path" | "polygon") => "((0,0),(1,1))",
        (_, "circle") => "<(0,0),1>",
        (_, "geometry" | "geography") => "POINT(0 0)",
        (_, "pg_lsn") => "0/1",
        (_, "xml") => "<a/>",
        (_, "tsvector" | "hstore") => "",
        (_, name) if name.ends_with("multirange") => "{}",
        (Kind::Range, _) => "empty",
        _ => "1",
    }
    .into()
}

/// Whether a stored time came from the clock. It must be precise and recent enough not to be a constant or the end of a
/// day.
pub fn is_a_reading_of_the_clock(value: &str) -> bool {
    let fraction = value.split_once('.').map_or("", |(_, fraction)| fraction);
    let day = value.get(..10).and_then(|day| format!("{day}T12:00Z").parse::<Timestamp>().ok());
    fraction.bytes().take_while(u8::is_ascii_digit).count() > 2
        && !value.contains(":59.999")
        && day.is_some_and(|day| day.duration_since(Timestamp::now()).abs() < SignedDuration::from_hours(27))
}

/// Moves a time that was near the present when it was `captured` to where another run, now, would
/// have put it. Fixed dates stay.
pub fn moved_to_present(value: &str, captured: Timestamp, now: Timestamp) -> Option<String> {
    const JUST_NOW: SignedDuration = SignedDuration::from_secs(2);
    const NEAR: SignedDuration = SignedDuration::from_hours(24 * 45);
    let zoned = value.parse::<Timestamp>().ok();
    let instant = zoned.or_else(|| ["Z", "T00:00Z"].iter().find_map(|rest| format!("{value}{rest}").parse().ok()))?;
    let offset = instant.duration_since(captured);
    match offset.abs() {
        distance if distance < JUST_NOW && zoned.is_some() => Some(NOW.into()),
        distance if distance < JUST_NOW => Some(now.to_string()),
        distance if distance < NEAR => Some(now.checked_add(offset).ok()?.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_times_follow_the_clock_and_fixed_ones_stay() {
        let moved = |value| {
            moved_to_present(value, "2024-05-01T12:00:00Z".parse().unwrap(), "2024-06-01T00:00:00Z".parse().unwrap())
        };
        assert_eq!(moved("2024-05-01 13:59:59.9+02").as_deref(), Some(NOW));
        assert_eq!(moved("2024-05-01 11:00:00").as_deref(), Some("2024-05-31T23:00:00Z"));
        assert_eq!(moved("2001-01-01 00:00:00+00"), None);
        assert_eq!(moved("infinity"), None);
    }
}
