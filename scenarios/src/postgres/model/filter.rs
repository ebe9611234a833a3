//! The filter of a read: the conditions that a row must meet to affect its result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::postgres::sql::{Datum, Leaf, Operand, Operator, Predicate, Read, Sort};

/// A LIMIT is filled up to this many rows.
pub const LARGEST_PAGE: u32 = 1000;

/// The filters of a statement, by bare table name. A foreign row's parents satisfy the filters on their own tables.
pub type ReadFilters = BTreeMap<String, ReadFilter>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadFilter {
    pub predicates: Vec<BoundPredicate>,
    pub sort: Vec<Sort>,
    /// How many rows it takes to push all others out of the result. 0 without a LIMIT.
    pub page: u32,
}

/// A condition of the read, with the values that it was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundPredicate {
    pub column: String,
    /// The JSON keys that lead to what is tested. Empty for the column itself.
    pub path: Vec<String>,
    pub test: Operator,
    pub values: Vec<Datum>,
    pub required: bool,
}

impl BoundPredicate {
    /// A condition that a document contains another gives one for each scalar in that other.
    pub fn all_of(Predicate { column, test, operands, required, inner }: &Predicate, arguments: &[Datum]) -> Vec<Self> {
        let predicate = |path, test, values| Self { column: column.clone(), path, test, values, required: *required };
        let inside = inner.as_ref().and_then(|inner| {
            let keys = Operand::bind_all(&inner.path, arguments);
            let path: Vec<_> = keys.iter().map(|key| key.plain().map(String::from)).collect::<Option<_>>()?;
            let values = Operand::bind_all(&inner.operands, arguments);
            if inner.test != Operator::Contains {
                let values = values.into_iter().map(|it| if path.is_empty() { it } else { unquoted(it) }).collect();
                return Some(vec![predicate(path, inner.test, values)]);
            }
            let of_leaf = |leaf: Leaf| {
                let test = if leaf.is_member { Operator::HasOneOf } else { Operator::OneOf };
                predicate([path.clone(), leaf.path].concat(), test, vec![Datum::Text(leaf.value)])
            };
            Some(values.iter().flat_map(Datum::leaves).map(of_leaf).collect()).filter(|all: &Vec<_>| !all.is_empty())
        });
        inside.unwrap_or_else(|| vec![predicate(vec![], *test, Operand::bind_all(operands, arguments))])
    }

    /// Whether it is about what the column holds inside, and not about its whole value.
    pub fn is_inner(&self) -> bool {
        !self.path.is_empty() || matches!(self.test, Operator::Like | Operator::HasOneOf)
    }
}

/// A JSON string as its text, since `->` compares with the one where `->>` compares with the other.
fn unquoted(value: Datum) -> Datum {
    value.plain().and_then(|text| serde_json::from_str(&text).ok()).map_or(value, Datum::Text)
}

impl ReadFilter {
    pub fn of(read: &Read, arguments: &[Datum]) -> Self {
        let predicates = read.conditions.iter().flat_map(|condition| BoundPredicate::all_of(condition, arguments));
        let mut size = read.page.size.iter().map(|operand| count(&operand.bind(arguments)));
        let page = size.next().flatten().map_or(0, |limit| size.flatten().fold(limit, u32::saturating_add));
        Self { predicates: predicates.collect(), sort: read.page.sort.clone(), page }
    }

    /// Adds the filter of another read of the same rows, such as the query of a view.
    pub fn merge(&mut self, other: &Self) {
        self.predicates.extend_from_slice(&other.predicates);
        if self.sort.is_empty() {
            self.sort.clone_from(&other.sort);
        }
        self.page = self.page.max(other.page);
    }

    /// A key that is equal for reads that differ only in their values.
    pub fn shape(&self) -> String {
        let predicates = self.predicates.iter().map(|predicate| format!("{} {:?},", predicate.column, predicate.test));
        predicates.chain(self.sort.iter().map(|key| format!("{} {},", key.column, key.descending))).collect()
    }
}

fn count(datum: &Datum) -> Option<u32> {
    let number = match datum {
        Datum::Text(digits) => digits.parse().ok()?,
        Datum::Binary { bytes, .. } if matches!(bytes.len(), 2 | 4 | 8) => {
            bytes.iter().fold(0u64, |number, byte| number << 8 | u64::from(*byte))
        }
        _ => return None,
    };
    Some(u32::try_from(number).unwrap_or(u32::MAX))
}
