//! Values in a statement: as its text gives them, and as one execution fills them in.

use std::borrow::Cow;

use cotenant_proxy::postgres::Parameter;
use fallible_iterator::FallibleIterator;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squawk_syntax::ast::{self, AstNode};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};
use tokio_postgres::types::Type;

use super::tree::{function_name, identifier, unwrapped};

/// A longer value is not worth keeping: the neighbour invents a short one.
const LONGEST_VALUE: usize = 64 << 10;
const LONGEST_DOCUMENT: usize = 4 << 10;
const LONGEST_LIST: usize = 32;
const CLOCKS: [&str; 7] = [
    "now",
    "current_timestamp",
    "current_date",
    "localtimestamp",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
];

/// An expression that can be evaluated again without side effects, or else `Unknown`.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Value(Datum),
    /// Counted from 0.
    Parameter(usize),
    FromNow {
        ago: bool,
        interval: Box<Operand>,
    },
    /// Each element of an array, as in `= ANY($1)`.
    Elements(Box<Operand>),
    /// Texts, one after another.
    Joined(Vec<Operand>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Datum {
    Null,
    Default,
    Unknown,
    Text(String),
    /// In the wire's binary format, which the server turns into text when it is needed.
    Binary {
        type_oid: u32,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    Now,
    FromNow {
        ago: bool,
        interval: Box<Datum>,
    },
}

/// One scalar in a document or an array.
#[derive(Debug, PartialEq)]
pub struct Leaf {
    pub path: Vec<String>,
    pub value: String,
    /// The path leads to an array that has it.
    pub is_member: bool,
}

impl Leaf {
    fn all_in(document: &Value, path: &mut Vec<String>, is_member: bool, leaves: &mut Vec<Self>) {
        match document {
            Value::Object(fields) if !is_member => {
                for (key, inner) in fields {
                    path.push(key.clone());
                    Self::all_in(inner, path, false, leaves);
                    path.pop();
                }
            }
            Value::Array(members) if !is_member => members.iter().for_each(|it| Self::all_in(it, path, true, leaves)),
            Value::String(text) => leaves.push(Self { path: path.clone(), value: text.clone(), is_member }),
            other => leaves.push(Self { path: path.clone(), value: other.to_string(), is_member }),
        }
    }
}

impl Operand {
    pub(super) fn of(node: &SyntaxNode) -> Self {
        let node = unwrapped(node);
        let is_clock = |node: &SyntaxNode| {
            let node = unwrapped(node);
            let name = if node.kind() == K::NAME_REF { Some(identifier(&node)) } else { function_name(&node) };
            name.is_some_and(|name| CLOCKS.contains(&&*name))
        };
        if let Some(literal) = ast::Literal::cast(node.clone()) {
            return Self::literal(&literal);
        }
        if is_clock(&node) {
            return Self::Value(Datum::Now);
        }
        if let Some(sum) = ast::BinExpr::cast(node.clone())
            && let (Some(left), Some(sign @ (ast::BinOp::Plus(_) | ast::BinOp::Minus(_))), Some(right)) =
                (sum.lhs(), sum.op(), sum.rhs())
            && is_clock(left.syntax())
        {
            return Self::FromNow {
                ago: matches!(sign, ast::BinOp::Minus(_)),
                interval: Box::new(Self::of(right.syntax())),
            };
        }
        if node.kind() == K::PREFIX_EXPR
            && node.first_token().is_some_and(|token| token.kind() == K::MINUS)
            && let Some(Self::Value(Datum::Text(number))) = node.first_child().map(|inner| Self::of(&inner))
        {
            return Self::Value(Datum::Text(format!("-{number}")));
        }
        Self::Value(Datum::Unknown)
    }

    /// The members of `(a, b)`, `ARRAY[a, b]` or an array value.
    pub(super) fn list(node: &SyntaxNode, is_array: bool) -> Vec<Self> {
        let node = unwrapped(node);
        match node.kind() {
            K::TUPLE_EXPR | K::ARRAY_EXPR => {
                node.children().take(LONGEST_LIST).map(|member| Self::of(&member)).collect()
            }
            _ if is_array => vec![Self::Elements(Box::new(Self::of(&node)))],
            _ => vec![Self::of(&node)],
        }
    }

    fn literal(literal: &ast::Literal) -> Self {
        use ast::LitKind::*;
        Self::Value(match literal.kind() {
            Some(PositionalParam(token)) => match token.text()[1..].parse::<usize>() {
                Ok(number @ 1..) => return Self::Parameter(number - 1),
                _ => Datum::Unknown,
            },
            Some(Null(_)) => Datum::Null,
            Some(Default(_)) => Datum::Default,
            Some(True(token) | False(token) | IntNumber(token) | NumericNumber(token)) => {
                Datum::Text(token.text().to_lowercase())
            }
            _ => literal.string_value().map_or(Datum::Unknown, |text| Datum::text(text.as_bytes())),
        })
    }

    pub fn bind(&self, arguments: &[Datum]) -> Datum {
        match self {
            Self::Value(datum) => datum.clone(),
            Self::Parameter(index) => arguments.get(*index).cloned().unwrap_or(Datum::Unknown),
            Self::FromNow { ago, interval } => {
                Datum::FromNow { ago: *ago, interval: Box::new(interval.bind(arguments)) }
            }
            Self::Elements(_) => Datum::Unknown,
            Self::Joined(parts) => {
                let texts = parts.iter().map(|part| part.bind(arguments).plain().map(Cow::into_owned));
                texts.collect::<Option<_>>().map_or(Datum::Unknown, Datum::Text)
            }
        }
    }

    pub fn bind_all<'a>(operands: impl IntoIterator<Item = &'a Self>, arguments: &[Datum]) -> Vec<Datum> {
        let mut all = vec![];
        for operand in operands {
            match operand {
                Self::Elements(array) => {
                    all.extend(array.bind(arguments).elements().unwrap_or_else(|| vec![Datum::Unknown]))
                }
                _ => all.push(operand.bind(arguments)),
            }
        }
        all
    }
}

impl Datum {
    pub(super) fn text(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if text.len() <= LONGEST_VALUE => Self::Text(text.into()),
            _ => Self::Unknown,
        }
    }

    pub(super) fn binary(type_oid: u32, bytes: &[u8]) -> Self {
        const TEXT: u32 = 25;
        const VARCHAR: u32 = 1043;
        match type_oid {
            TEXT | VARCHAR => Self::text(bytes),
            _ if bytes.len() > LONGEST_VALUE => Self::Unknown,
            _ => Self::Binary { type_oid, bytes: bytes.into() },
        }
    }

    /// Text, or a binary value whose type is not known and that reads as text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Binary { type_oid: 0, bytes } => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// A spelling that is the same for equal values, however a client sent them. It is the text form for text, whole
    /// numbers, flags, UUIDs and JSON.
    pub fn plain(&self) -> Option<Cow<'_, str>> {
        use postgres_protocol::types::{int2_from_sql, int4_from_sql, int8_from_sql};
        let (type_oid, bytes) = match self {
            Self::Text(text) => return Some(text.into()),
            Self::Binary { type_oid, bytes } => (*type_oid, &bytes[..]),
            _ => return None,
        };
        let text = |bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map(Cow::from);
        let spelt = match Type::from_oid(type_oid) {
            Some(Type::BOOL) => Some((bytes != [0]).to_string().into()),
            Some(Type::INT2) => int2_from_sql(bytes).ok().map(|number| number.to_string().into()),
            Some(Type::INT4) => int4_from_sql(bytes).ok().map(|number| number.to_string().into()),
            Some(Type::INT8) => int8_from_sql(bytes).ok().map(|number| number.to_string().into()),
            Some(Type::UUID) if bytes.len() == 16 => {
                let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
                Some(groups.join("-").into())
            }
            // Its first byte is a version.
            Some(Type::JSONB) => bytes.get(1..).and_then(text),
            None | Some(Type::JSON | Type::BPCHAR | Type::NAME) => text(bytes),
            _ => None,
        };
        spelt.or_else(|| Some(hex::encode(bytes).into()))
    }

    /// Its value as a number, in whatever form a client sent that.
    pub fn number(&self) -> Option<f64> {
        use postgres_protocol::types::{float4_from_sql, float8_from_sql};
        let number = match self {
            Self::Binary { type_oid, bytes } => match Type::from_oid(*type_oid)? {
                Type::FLOAT4 => float4_from_sql(bytes).ok()?.into(),
                Type::FLOAT8 => float8_from_sql(bytes).ok()?,
                Type::NUMERIC => numeric(bytes)?,
                Type::INT2 | Type::INT4 | Type::INT8 => self.plain()?.parse().ok()?,
                _ => return None,
            },
            other => other.as_text()?.trim().parse().ok()?,
        };
        number.is_finite().then_some(number)
    }

    /// The scalars in a JSON document or an array. Empty for any other value.
    pub fn leaves(&self) -> Vec<Leaf> {
        let mut leaves = vec![];
        let text = self.plain().filter(|text| text.len() <= LONGEST_DOCUMENT && text.starts_with(['{', '[']));
        if let Some(document) = text.as_ref().and_then(|text| serde_json::from_str(text).ok()) {
            Leaf::all_in(&document, &mut vec![], false, &mut leaves);
        } else if self.is_array() {
            let members = self.elements().into_iter().flatten().filter_map(|it| it.plain().map(Cow::into_owned));
            leaves.extend(members.map(|value| Leaf { path: vec![], value, is_member: true }));
        }
        leaves
    }

    fn is_array(&self) -> bool {
        match self {
            Self::Binary { type_oid, .. } => Type::from_oid(*type_oid).is_some_and(|it| it.name().starts_with('_')),
            other => other.as_text().is_some_and(|text| text.starts_with('{') && text.len() <= LONGEST_DOCUMENT),
        }
    }

    fn elements(&self) -> Option<Vec<Self>> {
        match self {
            Self::Text(literal) => {
                let members = literal.strip_prefix('{')?.strip_suffix('}')?.split(',');
                Some(
                    members
                        .take(LONGEST_LIST)
                        .map(|member| Self::Text(member.trim().trim_matches('"').into()))
                        .collect(),
                )
            }
            // One dimension only.
            Self::Binary { bytes, .. } if bytes.starts_with(&1u32.to_be_bytes()) => {
                let array = postgres_protocol::types::array_from_sql(bytes).ok()?;
                let element = |bytes: Option<&[u8]>| {
                    Ok(bytes.map_or(Self::Null, |bytes| Self::binary(array.element_type(), bytes)))
                };
                array.values().take(LONGEST_LIST).map(element).collect().ok()
            }
            _ => None,
        }
    }
}

/// A numeric is its count of digits, the weight of the first, its sign, its scale, and digits in base 10,000.
fn numeric(bytes: &[u8]) -> Option<f64> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let [_, weight, sign @ (0 | 0x4000), _, digits @ ..] = &words[..] else { return None };
    let digits: String = digits.iter().map(|digit| format!("{digit:04}")).collect();
    format!("{}0.{digits}0e{}", if *sign == 0 { "" } else { "-" }, 4 * (i32::from(*weight) + 1)).parse().ok()
}

impl From<Parameter<'_>> for Datum {
    fn from(parameter: Parameter<'_>) -> Self {
        match parameter {
            Parameter::Null => Self::Null,
            Parameter::Text(bytes) => Self::text(bytes),
            Parameter::Binary { type_oid, bytes } => Self::binary(type_oid, bytes),
        }
    }
}
