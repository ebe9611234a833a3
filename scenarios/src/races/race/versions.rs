//! A version guards all that its transaction writes, as an order's does for the order's lines. It may be checked first or last.

use super::table::conditions_on;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{Datum, Operand, Operator, Write, WriteKind};
use crate::races::RaceRun;

/// Those of one transaction, within one call from the test.
#[derive(Default)]
pub struct VersionChecks {
    pub has_checked: bool,
    /// By their positions in the journal.
    pub suspects: Vec<usize>,
}

impl VersionChecks {
    /// Takes in a statement that has changed a row.
    pub fn follow(&mut self, observed: &ObservedStatement, run: &RaceRun) {
        if observed.analysis.writes.iter().any(|write| moves_a_version_on(write, observed)) {
            self.has_checked = true;
            let suspects = &mut run.record.lock().suspects;
            for at in self.suspects.drain(..) {
                suspects.get_mut(at).into_iter().for_each(|suspect| suspect.is_guarded_later = true);
            }
        }
    }
}

/// Whether the statement moves a row from one state to another on condition that it is still in the first. Only one of
/// several clients can succeed, and the row is then that client's until it moves it on.
pub fn is_compare_and_set(observed: &ObservedStatement) -> bool {
    observed.analysis.writes.iter().any(|write| {
        let WriteKind::Update { sets } = &write.kind else { return false };
        conditions_on(observed, &write.relation.name).iter().filter(|it| it.required).any(|condition| {
            let Some((_, new)) = sets.iter().find(|(column, _)| *column == condition.column) else { return false };
            let (old, new) =
                (Operand::bind_all(&condition.operands, &observed.arguments), new.bind(&observed.arguments));
            match condition.test {
                Operator::OneOf => new.number().is_none() && new != Datum::Unknown && !old.contains(&new),
                test => test == Operator::IsNull && new != Datum::Null,
            }
        })
    })
}

/// Whether it counts a number up on condition that the number is still what it was.
fn moves_a_version_on(write: &Write, observed: &ObservedStatement) -> bool {
    let WriteKind::Update { sets } = &write.kind else { return false };
    let conditions = conditions_on(observed, &write.relation.name);
    conditions.iter().filter(|it| it.required && it.test == Operator::OneOf).any(|condition| {
        let old = condition.operands.first().and_then(|it| it.bind(&observed.arguments).number());
        let new = sets.iter().find(|(column, _)| *column == condition.column);
        let new = new.and_then(|(_, it)| it.bind(&observed.arguments).number());
        old.is_some_and(|old| new == Some(old + 1.0) || observed.analysis.accumulates.contains(&condition.column))
    })
}
