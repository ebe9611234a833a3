//! One value of a foreign row, and the SQL that gives it.

use super::server::Parameters;
use super::sql::Test;
use super::table::{Column, Demand, Kind};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Default,
    Null,
    Text(String),
    /// The nearest value to this one that meets the range demands. The server does the comparing.
    Within(String, Vec<Demand>),
}

impl Cell {
    pub fn sql(&self, column: &Column, parameters: &mut Parameters) -> String {
        match self {
            Self::Default => column.default_sql.as_deref().unwrap_or("NULL").into(),
            Self::Null => "NULL".into(),
            Self::Text(text) => parameters.add(text),
            Self::Within(text, demands) => within(column, text, demands, parameters),
        }
    }
}

/// An expression for the value nearest to `text` that meets every demand.
fn within(column: &Column, text: &str, demands: &[Demand], parameters: &mut Parameters) -> String {
    let step = match column.kind() {
        Kind::SmallInteger | Kind::Integer | Kind::Decimal | Kind::Date => Some("1"),
        Kind::Timestamp => Some(match column.modifier {
            0..=2 => "interval '1 second'",
            3..=5 => "interval '1 millisecond'",
            _ => "interval '1 microsecond'",
        }),
        _ => None,
    };
    let mut typed = |value: &str| format!("{}::{}", parameters.add(value), column.type_sql);
    let mut expression = typed(text);
    for (demand, bound) in demands.iter().filter_map(|demand| Some((demand, demand.values.first()?))) {
        let (function, sign, strictly) = match demand.test {
            Test::Above { strictly } => ("greatest", '+', strictly),
            Test::Below { strictly } => ("least", '-', strictly),
            _ => continue,
        };
        let past = step.filter(|_| strictly).map(|step| format!(" {sign} {step}")).unwrap_or_default();
        expression = format!("{function}({expression}, {}{past})", typed(bound));
    }
    expression
}
