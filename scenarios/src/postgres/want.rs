//! What a row has to be like in order to matter to a read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sql::{Datum, Operand, Read, Sort, Test};

/// A LIMIT is filled up to this many rows.
pub const LARGEST_PAGE: u32 = 1000;

/// By bare table name. A row's parents meet the wants for their own tables.
pub type Wants = BTreeMap<String, Want>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Want {
    pub wishes: Vec<Wish>,
    pub sort: Vec<Sort>,
    /// How many rows it takes to push all others out of the result. 0 without a LIMIT.
    pub page: u32,
}

/// A condition of the read, with the values that it was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub column: String,
    pub test: Test,
    pub values: Vec<Datum>,
    pub required: bool,
}

impl Want {
    pub fn of(read: &Read, arguments: &[Datum]) -> Self {
        let wishes = read.conditions.iter().map(|condition| Wish {
            column: condition.column.clone(),
            test: condition.test,
            values: Operand::bind_all(&condition.operands, arguments),
            required: condition.required,
        });
        let mut size = read.page.size.iter().map(|operand| count(&operand.bind(arguments)));
        let page = size.next().flatten().map_or(0, |limit| size.flatten().fold(limit, u32::saturating_add));
        Self { wishes: wishes.collect(), sort: read.page.sort.clone(), page }
    }

    /// Adds what another read of the same rows wants, such as the query of a view.
    pub fn merge(&mut self, other: &Self) {
        self.wishes.extend_from_slice(&other.wishes);
        if self.sort.is_empty() {
            self.sort.clone_from(&other.sort);
        }
        self.page = self.page.max(other.page);
    }

    /// The same for reads that differ only in their values.
    pub fn shape(&self) -> String {
        let wishes = self.wishes.iter().map(|wish| format!("{} {:?},", wish.column, wish.test));
        wishes.chain(self.sort.iter().map(|key| format!("{} {},", key.column, key.descending))).collect()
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
