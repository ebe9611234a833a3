//! One value of a foreign row, and the SQL that gives it.

use crate::postgres::client::server::Parameters;
use crate::postgres::client::table::{Column, Kind, TextPredicate};
use crate::postgres::sql::Operator;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Default,
    Null,
    Text(String),
    /// The nearest value to this one that satisfies the range predicates. The server does the comparing.
    Within(String, Vec<TextPredicate>),
}

impl Cell {
    pub fn sql(&self, column: &Column, parameters: &mut Parameters) -> String {
        match self {
            Self::Default => column.default_sql.as_deref().unwrap_or("NULL").into(),
            Self::Null => "NULL".into(),
            Self::Text(text) => parameters.add(text),
            Self::Within(text, constraints) => within(column, text, constraints, parameters),
        }
    }
}

/// An expression for the value nearest to `text` that satisfies every constraint.
fn within(column: &Column, text: &str, constraints: &[TextPredicate], parameters: &mut Parameters) -> String {
    let step = match column.kind() {
        // As a numeric, so that a step past the end of the type can be taken back.
        Kind::SmallInteger | Kind::Integer => Some("1.0"),
        Kind::Decimal | Kind::Date => Some("1"),
        Kind::Timestamp => Some(match column.modifier {
            0..=2 => "interval '1 second'",
            3..=5 => "interval '1 millisecond'",
            _ => "interval '1 microsecond'",
        }),
        _ => None,
    };
    let mut typed = |value: &str| format!("{}::{}", parameters.add(value), column.type_sql);
    let mut expression = typed(text);
    for (predicate, bound) in constraints.iter().filter_map(|predicate| Some((predicate, predicate.values.first()?))) {
        let (function, sign, strictly) = match predicate.test {
            Operator::Above { strictly } => ("greatest", '+', strictly),
            Operator::Below { strictly } => ("least", '-', strictly),
            _ => continue,
        };
        let past = match step {
            Some(step) if strictly => format!(" {sign} {step}"),
            _ => String::new(),
        };
        expression = format!("{function}({expression}, {}{past})", typed(bound));
    }
    let highest = match &*column.type_name {
        "int2" => i16::MAX.into(),
        "int4" => i32::MAX.into(),
        "int8" => i64::MAX,
        _ => return expression,
    };
    format!("greatest(least({expression}, {highest}), {})", -highest - 1)
}
