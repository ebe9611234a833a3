//! The transaction that puts one foreign row in, with its parents.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;

use super::database::{Database, Removal};
use super::effects::{Counters, Intended};
use super::ledger::{Entry, Ledger};
use super::recipe::{Cook, Lore, Recipe};
use super::row::Boldness;
use super::server::{Cause, DbError};
use crate::Receipt;

/// The second attempt is for a minted value that happens to be taken.
const ATTEMPTS: [Boldness; 4] = [Boldness::Full, Boldness::Full, Boldness::Gentle, Boldness::Plain];

pub struct Injection<'a> {
    pub database: &'a mut Database,
    pub ledger: &'a Mutex<Ledger>,
    pub lore: Lore<'a>,
    pub recipe: &'a Recipe,
}

struct Written {
    inserted: Vec<Entry>,
    derived: Vec<Entry>,
}

impl Injection<'_> {
    pub async fn commit(&mut self, rng: &mut ChaCha8Rng) -> Result<Receipt, DbError> {
        let mut result = Err(DbError::refused("no attempt was made"));
        for boldness in ATTEMPTS {
            result = self.attempt(boldness, rng).await;
            let Err(error) = &result else { break };
            self.database.connection.run("ROLLBACK").await?;
            if error.cause != Cause::BadValue {
                break;
            }
        }
        result
    }

    async fn attempt(&mut self, boldness: Boldness, rng: &mut ChaCha8Rng) -> Result<Receipt, DbError> {
        if self.recipe.reacts() {
            // A second row shows whether triggers keep a total that the suite's rows would come to share.
            let written = self.write(2, boldness, &mut rng.clone()).await?;
            self.prove_removable(written).await?;
            self.database.connection.run("ROLLBACK").await?;
        }
        let Written { inserted, derived } = self.write(1, boldness, rng).await?;
        let receipt = Receipt { inserted: inserted.len() as u64, derived: derived.len() as u64, ..Receipt::default() };
        let recorded = self.ledger.lock().record(&[inserted, derived].concat());
        recorded.map_err(|error| DbError::lost(format!("cannot write the ledger: {error}")))?;
        self.database.connection.run("COMMIT").await?;
        Ok(receipt)
    }

    /// Leaves the transaction open.
    async fn write(&mut self, rows: u8, boldness: Boldness, rng: &mut ChaCha8Rng) -> Result<Written, DbError> {
        self.database.connection.run("BEGIN").await?;
        let counters = if self.recipe.reacts() { Some(Counters::read(self.database).await?) } else { None };
        let mut cook = Cook { database: self.database, lore: self.lore, boldness, rng, entries: vec![] };
        for _ in 0..rows {
            self.recipe.insert(&mut cook, BTreeMap::new()).await?;
        }
        let inserted = cook.entries;
        let derived = match counters {
            Some(counters) => {
                counters
                    .derived_since(self.database, Intended { inserted: &inserted, removed: 0, foreign: &[] })
                    .await?
            }
            None => vec![],
        };
        Ok(Written { inserted, derived })
    }

    /// Deletes the rows again, to learn before any is committed whether a trigger, rule or policy
    /// would keep it in the user's table.
    async fn prove_removable(&mut self, Written { inserted, derived }: Written) -> Result<(), DbError> {
        let entries = [inserted, derived].concat();
        let counters = Counters::read(self.database).await?;
        for entry in entries.iter().rev() {
            let Some(table) = self.database.table(entry.table_oid).await? else { continue };
            let refusal = |reason| {
                DbError::refused(format!("a foreign row could not be taken back from {}: {reason}", table.name))
            };
            match self.database.remove(&table, entry).await {
                Ok(Removal::Removed(_)) => {}
                Ok(Removal::Vanished) if entry.key.is_empty() => {}
                Ok(_) => return Err(refusal("deleting it does not work".into())),
                Err(error) if error.cause == Cause::Refused || error.cause == Cause::BadValue => {
                    return Err(refusal(error.to_string()));
                }
                Err(error) => return Err(error),
            }
        }
        counters
            .derived_since(self.database, Intended { inserted: &[], removed: entries.len(), foreign: &entries })
            .await
            .map(drop)
    }
}
