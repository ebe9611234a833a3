//! What a survey and the rivals note during one run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::run::{FindingId, Resource, Site};

/// A place in one test's traffic where the application may be unsafe beside a second copy of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub kind: FindingId,
    pub test: String,
    pub resource: Resource,
    /// The same wherever the same statements are used in the same way.
    pub pattern: String,
    pub place: Option<String>,
    /// Its database is thrown away after the run.
    pub is_disposable: bool,
    /// Its transaction went on to check a version, which a second copy of the application would have changed.
    pub is_guarded_later: bool,
    pub is_entered_privately: bool,
    /// A hook has shown that its read and its write belong to one call from the test.
    pub is_in_one_call: bool,
    pub is_in_one_transaction: bool,
    /// All of it is in one transaction, and that ended in a rollback.
    pub is_rolled_back: bool,
    /// How its write was undone before the test ended, if it was.
    pub undo: Option<Undo>,
    pub aim: Aim,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Undo {
    ToSavepoint,
    Whole,
}

/// How a later run finds a suspect again. A statement is known by how many reads or writes of the table came before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aim {
    Overwrite(Overwrite),
    Insertion(Insertion),
    Transaction { table: String, write: u32, fails_at_commit: bool },
    Handling { signature: u64, count: usize, looks: BTreeSet<u64> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overwrite {
    pub table: String,
    pub read: u32,
    pub write: u32,
    /// The columns by which the write finds its row.
    pub key: Vec<String>,
    pub column: String,
    pub shape: ValueShape,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ValueShape {
    /// `change` is what the application added to it in the survey.
    Number {
        change: f64,
    },
    Document,
    List,
    Array,
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Insertion {
    pub table: String,
    pub read: u32,
    pub write: u32,
    pub key: Vec<String>,
    /// Where no unique index shows that the read is a check: SQL for the other columns of a row that it should find.
    pub control_row: Option<Vec<(String, String)>>,
}

/// What came of one rival.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub witness: Witness,
    pub steps: Vec<Step>,
    /// A sentence with the value that was lost or doubled.
    pub values: Option<String>,
    pub undo: Option<Undo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Witness {
    Harmless,
    /// The rival's row was there before the read, and the application inserted none.
    Noticed,
    /// For a number, `per_unit` is how far the written value moved for each unit that the read one was moved.
    Lost {
        per_unit: Option<f64>,
    },
    TwoRows,
    /// With the texts by which a failure's message would show that it is this violation.
    Violation(Vec<String>),
    NotRetried,
    Twice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// A statement.
    Application(String),
    /// What the rival did, in words.
    Rival(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RaceRecord {
    pub suspects: Vec<Suspect>,
    /// By test.
    pub attempts: BTreeMap<String, Attempt>,
    /// By test, the topic and the words of the records that it has produced.
    pub(crate) records: BTreeMap<String, (String, BTreeSet<String>)>,
    /// The tests that have been delivered a record.
    pub(crate) consumers: BTreeSet<String>,
}

impl Suspect {
    pub(crate) fn new(
        kind: FindingId,
        (test, site): (&str, &Site),
        resource: Resource,
        pattern: String,
        aim: Aim,
    ) -> Self {
        let (test, place, undo) = (test.into(), site.place.clone(), None);
        Self {
            kind,
            test,
            resource,
            pattern,
            place,
            is_disposable: false,
            is_guarded_later: false,
            is_entered_privately: site.is_entered_privately,
            is_in_one_call: false,
            is_in_one_transaction: false,
            is_rolled_back: false,
            undo,
            aim,
        }
    }

    /// Whether its first rival is only a control.
    pub fn needs_a_control(&self) -> bool {
        matches!(&self.aim, Aim::Insertion(insertion) if insertion.control_row.is_some())
    }
}

impl RaceRecord {
    /// Returns its position.
    pub(crate) fn add_suspect(&mut self, suspect: Suspect) -> usize {
        self.suspects.push(suspect);
        self.suspects.len() - 1
    }
}

impl Attempt {
    pub(crate) fn new(witness: Witness, steps: Vec<Step>) -> Self {
        Self { witness, steps, values: None, undo: None }
    }
}
