//! The filter of a read: the conditions that a row must meet to affect its result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::postgres::sql::{Datum, Operand, Operator, Read, Sort};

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
    pub test: Operator,
    pub values: Vec<Datum>,
    pub required: bool,
}

impl ReadFilter {
    pub fn of(read: &Read, arguments: &[Datum]) -> Self {
        let predicates = read.conditions.iter().map(|condition| BoundPredicate {
            column: condition.column.clone(),
            test: condition.test,
            values: Operand::bind_all(&condition.operands, arguments),
            required: condition.required,
        });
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
