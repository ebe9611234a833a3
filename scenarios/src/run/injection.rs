//! What was injected, and how likely a test was to notice it.

use serde::{Deserialize, Serialize};

use super::ScenarioId;
use super::users::Users;

/// How many of a test's statements on one table are kept as suspects.
pub const MOST_SUSPECTS: usize = 8;

/// All that was injected into one resource on behalf of one test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Injection {
    pub scenario: ScenarioId,
    pub count: u64,
    /// The statement most likely to have noticed the injection, or the record most likely to have been noticed. Of
    /// those with the highest relevance, it is the latest.
    pub trigger: String,
    pub relevance: Relevance,
    /// A column that the test could select its own data by.
    pub scope_by: Option<String>,
    /// How many records went to a consumer that would have been idle.
    pub while_idle: u64,
    /// How many records the test itself produced.
    pub own_records: u64,
    /// When `trigger` came, as the number of injections in the pass up to then.
    pub moment: u64,
    /// What `trigger` met.
    pub effect: Effect,
    /// The statements that may have noticed it, one of each shape. Those with no key come first, and then the latest.
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    #[default]
    Other,
    Row(ForeignRow),
    /// A foreign row took the id that the statement would have drawn.
    DrawnId,
    /// Rows came in another order, and the statement has no ORDER BY.
    NoOrder,
    /// The same where it has one.
    Tie,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForeignRow {
    /// The columns that were given a value.
    pub cells: Vec<(String, String)>,
    /// What it has of the values that the statement selects by.
    pub shared: Vec<SharedValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedValue {
    pub column: String,
    /// The JSON keys that lead to it.
    pub path: Vec<String>,
    pub value: String,
    /// Tests chose it, as they would an id. Otherwise it is a state or a kind, which any row may have.
    pub is_constant: bool,
    pub(crate) users: Users,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub sql: String,
    pub shape: String,
    pub relevance: Relevance,
    pub draws_id: bool,
}

impl SharedValue {
    /// Only the first few of a value's users are known.
    pub fn is_used_by(&self, test: &str) -> bool {
        self.users.has(test)
    }
}

/// How likely an operation is to notice what was injected ahead of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Relevance {
    /// It asks for a key of its own, or reads nothing.
    Keyed,
    UnkeyedWrite,
    UnkeyedRead,
}

impl Injection {
    pub fn one(scenario: ScenarioId, trigger: &str, relevance: Relevance) -> Self {
        Self {
            scenario,
            count: 1,
            trigger: trigger.into(),
            relevance,
            scope_by: None,
            while_idle: 0,
            own_records: 0,
            moment: 0,
            effect: Effect::Other,
            suspects: vec![],
        }
    }

    /// Makes its trigger a suspect. `shape` tells that statement from others, in this run and in later ones.
    pub fn suspecting(self, shape: String) -> Self {
        let (sql, draws_id) = (self.trigger.clone(), self.effect == Effect::DrawnId);
        Self { suspects: vec![Suspect { sql, shape, relevance: self.relevance, draws_id }], ..self }
    }

    /// Greater for the likelier cause of a failure.
    pub fn rank(&self) -> (Relevance, u64) {
        (self.relevance, self.moment)
    }

    /// `other` is the later.
    pub fn merge(&mut self, other: &Self) {
        let sums = (self.count + other.count, self.while_idle + other.while_idle, self.own_records + other.own_records);
        let earlier = std::mem::take(&mut self.suspects).into_iter();
        let earlier = earlier.filter(|it| other.suspects.iter().all(|later| later.shape != it.shape));
        let mut suspects = Vec::from_iter(other.suspects.iter().cloned().chain(earlier));
        // Those that select by no key are never pushed out by those that do.
        suspects.sort_by_key(|it| it.relevance == Relevance::Keyed);
        suspects.truncate(MOST_SUSPECTS);
        if other.rank() > self.rank() {
            self.clone_from(other);
        }
        (self.count, self.while_idle, self.own_records) = sums;
        self.suspects = suspects;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_is_a_suspect_once_and_the_latest_with_no_key_is_first() {
        let one =
            |(sql, relevance): (&str, _)| Injection::one(ScenarioId::SIBLINGS, sql, relevance).suspecting(sql.into());
        let (keyed, read, write) = (Relevance::Keyed, Relevance::UnkeyedRead, Relevance::UnkeyedWrite);
        let mut all = one(("count", read));
        [("list", read), ("count", read), ("sweep", write), ("get", keyed)]
            .into_iter()
            .for_each(|it| all.merge(&one(it)));
        assert_eq!(Vec::from_iter(all.suspects.iter().map(|it| &*it.sql)), ["sweep", "count", "list", "get"]);
    }
}
