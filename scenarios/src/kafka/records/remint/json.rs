//! Replaces identities in JSON, where the field names show which values are identities.

use serde_json::Value;

use super::identities::Identities;
use crate::heuristics::names;

pub fn remint(original: Value, identities: &mut Identities<'_>) -> Option<Vec<u8>> {
    let mut document = original.clone();
    // Fields that are identities by name go first, so that other fields which quote them get the same replacement.
    for by_name in [true, false] {
        visit(&mut document, &original, "", by_name, identities);
    }
    (document != original).then(|| document.to_string().into())
}

fn visit(value: &mut Value, original: &Value, path: &str, by_name: bool, identities: &mut Identities<'_>) {
    let field = path.rsplit('.').next().unwrap_or_default();
    let is_chosen = identities.in_key || (path.is_empty() && identities.is_empty()) || identities.is_named(path);
    match value {
        Value::Object(fields) => {
            // Kafka Connect puts the schema beside the payload. The names in it are not identities.
            let is_envelope = path.is_empty() && fields.contains_key("payload");
            for (name, inner) in fields.iter_mut().filter(|(name, _)| !(is_envelope && *name == "schema")) {
                visit(inner, &original[name], &format!("{path}.{name}"), by_name, identities);
            }
        }
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, item)| visit(item, &original[at], path, by_name, identities))
        }
        _ if value != original || names::names_a_port(field) => {}
        Value::String(text) => {
            // `name` and its like often say what kind of event this is.
            let is_identity = is_chosen
                || names::names_an_id(field)
                || (names::names_an_identity(field) && !matches!(field, "name" | "label" | "tag"));
            if is_identity == by_name
                && let Some(minted) = identities.text(text, is_identity)
            {
                *text = minted;
            }
        }
        Value::Number(number) => {
            if let Some(old) = number.as_i64().filter(|old| {
                if by_name { is_chosen || names::names_an_id(field) } else { identities.known_numbers().contains(old) }
            }) {
                *number = identities.number(old).into();
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
