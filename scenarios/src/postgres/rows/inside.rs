//! Values that meet a condition on their inside: a JSON path, a member of an array, or a pattern.

use rand::Rng;
use serde_json::{Map, Value};

use crate::mint;
use crate::mint::contacts;
use crate::postgres::client::table::{Column, Kind};
use crate::postgres::model::filter::BoundPredicate;
use crate::postgres::sql::Operator;

/// `start` is a document to change as little as possible.
pub fn meeting(
    column: &Column,
    start: Option<&str>,
    predicates: &[&BoundPredicate],
    rng: &mut impl Rng,
) -> Option<String> {
    match column.kind() {
        Kind::Text => Some(matching(&value_of(predicates.first()?)?, rng)),
        Kind::Array => {
            let quoted = |member: String| format!("\"{}\"", member.replace('\\', "\\\\").replace('"', "\\\""));
            let members = predicates.iter().flat_map(|predicate| &predicate.values).filter_map(|value| value.plain());
            Some(format!("{{{}}}", members.map(|member| quoted(member.into())).collect::<Vec<_>>().join(",")))
        }
        _ => {
            let mut document = start.and_then(|start| serde_json::from_str(start).ok()).unwrap_or_default();
            predicates.iter().for_each(|predicate| meet(&mut document, &predicate.path, predicate, rng));
            Some(if document.is_null() { "{}".into() } else { document.to_string() })
        }
    }
}

/// Whether what meets it is still unlike any value of the suite's.
pub fn leaves_room(predicate: &BoundPredicate) -> bool {
    predicate.path.is_empty()
        && predicate.test == Operator::Like
        && value_of(predicate).is_some_and(|it| it.contains('%'))
}

fn value_of(predicate: &BoundPredicate) -> Option<String> {
    predicate.values.first()?.plain().map(String::from)
}

fn matching(pattern: &str, rng: &mut impl Rng) -> String {
    let mut minted = Some(mint::text(rng, "", usize::MAX));
    let mut text = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '%' => text.extend(minted.take()),
            '\\' => text.extend(letters.next()),
            // An underscore matches itself, and is often meant as itself.
            other => text.push(other),
        }
    }
    // A pattern such as `%@acme.com` would otherwise give a stranger's mailbox.
    contacts::confined(rng, &text, pattern, usize::MAX).unwrap_or_default()
}

fn meet(document: &mut Value, path: &[String], predicate: &BoundPredicate, rng: &mut impl Rng) {
    if let Some((key, rest)) = path.split_first() {
        let is_absent = predicate.test == Operator::IsNull;
        if !document.is_object() && !is_absent {
            *document = Map::new().into();
        }
        let Some(fields) = document.as_object_mut() else { return };
        if is_absent && rest.is_empty() {
            fields.remove(key);
        } else if !is_absent || fields.contains_key(key) {
            meet(fields.entry(key).or_insert(Value::Null), rest, predicate, rng);
        }
        return;
    }
    let value = value_of(predicate).unwrap_or_default();
    // `->>` gives the same text for 5 and "5", so the template says which the application expects.
    let like = |old: &Value, text: &str| match serde_json::from_str::<Value>(text) {
        Ok(parsed) if !old.is_string() => parsed,
        _ => text.into(),
    };
    let past =
        |step: i64| value.parse::<i64>().map_or_else(|_| value.clone(), |it| it.saturating_add(step).to_string());
    *document = match predicate.test {
        Operator::OneOf => like(document, &value),
        Operator::Above { strictly } => like(document, &past(strictly.into())),
        Operator::Below { strictly } => like(document, &past(-i64::from(strictly))),
        Operator::Like => matching(&value, rng).into(),
        Operator::HasOneOf => {
            let mut members = document.as_array().cloned().unwrap_or_default();
            members.push(like(members.first().unwrap_or(&Value::Null), &value));
            members.into()
        }
        _ if document.is_null() || (predicate.test == Operator::NoneOf && *document == like(document, &value)) => {
            mint::text(rng, "", usize::MAX).into()
        }
        _ => return,
    };
}
