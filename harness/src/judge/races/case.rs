//! One suspect, and what its rivals have shown.

use cotenant_scenarios::heuristics::races::{follows_alike, shows_violation};
use cotenant_scenarios::races::{Aim, Attempt, Suspect, Witness};

use crate::judge::verdict::TRIALS;
use crate::runner::TestResult;
use crate::trial::Trial;

pub struct Case {
    pub suspect: Suspect,
    /// What each run with a rival has shown. It only grows.
    history: Vec<Shown>,
}

enum Shown {
    /// The rival did not come to its place.
    Miss,
    /// The application heeded a row that was there before its read, so that read is a check.
    Check,
    Flaw(Attempt),
    NoFlaw,
}

#[derive(Debug, PartialEq)]
pub enum Status {
    Undecided,
    Proven,
    Cleared,
    /// No rival came to its place.
    Unreached,
}

impl Case {
    pub fn new(suspect: Suspect) -> Self {
        Self { suspect, history: vec![] }
    }

    /// The attempts that have shown the flaw.
    pub fn proofs(&self) -> impl Iterator<Item = &Attempt> {
        self.history.iter().filter_map(|shown| if let Shown::Flaw(attempt) = shown { Some(attempt) } else { None })
    }

    pub fn next_rival(&self) -> (Suspect, usize) {
        let has_had_control = self.history.iter().any(|shown| matches!(shown, Shown::Check));
        (self.suspect.clone(), self.proofs().count() + usize::from(has_had_control))
    }

    pub fn status(&self) -> Status {
        let misses = self.history.iter().filter(|shown| matches!(shown, Shown::Miss)).count();
        match self.history.last() {
            // A slip in timing gets one more try, once there is something to lose.
            Some(Shown::Miss) if misses > 1 || self.proofs().next().is_none() => Status::Unreached,
            Some(Shown::NoFlaw) => Status::Cleared,
            _ if self.proofs().count() >= TRIALS as usize => Status::Proven,
            _ => Status::Undecided,
        }
    }

    /// Whether its finding would also be that of `other`. One write is one flaw, however many columns it loses.
    pub fn covers(&self, other: &Suspect) -> bool {
        let own = &self.suspect;
        let is_same_write =
            matches!((&own.aim, &other.aim), (Aim::Overwrite(a), Aim::Overwrite(b)) if a.write == b.write);
        let is_same_place = other.place.is_some() && (&own.pattern, &own.place) == (&other.pattern, &other.place);
        own.resource == other.resource && (is_same_place || (own.test == other.test && is_same_write))
    }

    /// Whether its read is surely part of the same code as its write.
    fn is_one_piece(&self) -> bool {
        self.suspect.is_in_one_call || (self.suspect.is_in_one_transaction && !self.suspect.is_rolled_back)
    }

    /// Takes in one more run, in which the test had this `result`.
    pub fn add(&mut self, attempt: Option<&Attempt>, result: Option<&TestResult>, trial: &Trial) {
        let is_hindered = trial.journal.hindered.iter().any(|tests| tests.contains(&self.suspect.test));
        let (Some(attempt), false) = (attempt, is_hindered) else { return self.history.push(Shown::Miss) };
        // A rollback that the test makes anyway is no answer to the rival.
        let is_kept = attempt.undo.is_none() || attempt.undo == self.suspect.undo;
        let is_proof = match &attempt.witness {
            // Without a hook, the look may be the test's own assertion that nothing is there yet.
            Witness::Noticed if !self.is_one_piece() && result.is_none_or(TestResult::has_failed) => false,
            Witness::Noticed => return self.history.push(Shown::Check),
            Witness::Harmless => false,
            Witness::Lost { per_unit } => is_kept && self.proofs().all(|earlier| moves_alike(earlier, *per_unit)),
            Witness::TwoRows => is_kept && self.suspect.needs_a_control(),
            Witness::Violation(signs) => {
                // The message of a command that counts as one test is only its last line.
                let output = if trial.followed.is_empty() { &*trial.tail } else { "" };
                let said = result.filter(|it| it.has_failed()).map(|it| it.message.as_deref().unwrap_or_default());
                !attempt.steps.is_empty()
                    && said.is_some_and(|said| [said, output].iter().any(|it| shows_violation(it, signs)))
            }
            Witness::NotRetried | Witness::Twice => true,
        };
        self.history.push(if is_proof { Shown::Flaw(attempt.clone()) } else { Shown::NoFlaw });
    }
}

fn moves_alike(earlier: &Attempt, per_unit: Option<f64>) -> bool {
    let Witness::Lost { per_unit: earlier } = earlier.witness else { return false };
    earlier.zip(per_unit).is_none_or(|(earlier, now)| follows_alike(earlier, now))
}
