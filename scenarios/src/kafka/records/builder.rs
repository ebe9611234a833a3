//! Makes one foreign record for a partition, or says why none is safe.

use cotenant_proxy::kafka::Record;
use rand_chacha::ChaCha8Rng;

use super::partitioner::Partitioners;
use super::remint::{Hints, Reminted, fill_in, remint};
use crate::kafka::constants::{Constants, Part};
use crate::kafka::model::{Template, TopicUsage};
use crate::run::{Tests, TopicRule};

/// How many keys are tried for one that belongs on the partition.
const MOST_KEYS: usize = 200;
const LONGEST_SHOWN: usize = 200;

pub struct RecordBuilder<'a> {
    pub rehearsed: &'a TopicUsage,
    /// The first records that the suite produced in this run, other than derived ones.
    pub own: &'a [Record],
    /// The parts of the record that is being produced which several tests use.
    pub shared: &'a [String],
    pub values: &'a Constants,
    pub rule: &'a TopicRule,
    pub tests: &'a Tests,
    /// How many records have been made for these tests.
    pub turn: usize,
    pub partition: i32,
    pub partition_count: usize,
}

impl RecordBuilder<'_> {
    /// `Ok(None)` means "not yet": the answer depends on a record that the suite has still to produce in this run.
    pub fn make(&self, rng: &mut ChaCha8Rng) -> Result<Option<Reminted>, &'static str> {
        if let Some(value) = &self.rule.value {
            return Ok(self.on_its_partition(rng, |rng| Some(fill_in(self.rule.key.as_deref(), value, rng))));
        }
        let mut templates: Vec<_> = self.rehearsed.templates.iter().collect();
        // The seed must not decide what a test meets, so the templates take turns.
        let turn = self.turn % templates.len().max(1);
        templates.rotate_left(turn);
        templates.sort_by_key(|template| template.tests != *self.tests);
        let templates: Vec<_> = templates.into_iter().map(Template::record).collect();
        let is_value_shared = |record: &Record| record.value.as_ref().is_some_and(|value| self.values.is_shared(value));
        let has_shared = |record: &&Record| Part::all_of(record).iter().any(|part| self.shared.contains(&part.text));
        let keeping = templates.iter().filter(has_shared).map(|template| (template, self.shared));
        for (template, shared) in keeping.chain(templates.iter().chain(self.own).map(|template| (template, &[][..]))) {
            let hints = Hints { named: &self.rule.identity, shared, is_value_shared: is_value_shared(template) };
            if let Some(reminted) = self.on_its_partition(rng, |rng| remint(template, hints, rng)) {
                return Ok(Some(reminted));
            }
        }
        // No identity could be minted. A record from the rehearsal is still foreign if the suite's records differ from
        // run to run, or if another test produces the same. Nothing is ever recognised as derived from it.
        match templates.get(turn) {
            None if self.own.is_empty() => {
                Err("the suite produces nothing there to model a record on; give a [[topic]] a value")
            }
            _ if self.own.is_empty() => Ok(None),
            Some(earlier)
                if is_value_shared(earlier)
                    || !self.own.iter().any(|own| templates.iter().any(|template| template.value == own.value)) =>
            {
                Ok(Some(Reminted { record: earlier.clone(), identities: vec![] }))
            }
            _ => Err("its records have no identity that cotenant can find and replace; name one in a [[topic]]"),
        }
    }

    fn on_its_partition(
        &self,
        rng: &mut ChaCha8Rng,
        mint: impl Fn(&mut ChaCha8Rng) -> Option<Reminted>,
    ) -> Option<Reminted> {
        let observed: Vec<_> = self
            .rehearsed
            .templates
            .iter()
            .filter_map(|template| Some((template.record().key?, template.partition)))
            .collect();
        let partitioners = Partitioners::fitting(&observed, self.partition_count);
        let mut best: Option<(u32, Reminted)> = None;
        for _ in 0..MOST_KEYS {
            let reminted = mint(rng)?;
            let penalty = match &reminted.record.key {
                Some(key) if self.shared.iter().any(|shared| shared.as_bytes() == key) => 0,
                Some(key) if observed.iter().any(|(taken, _)| taken == key) => continue,
                Some(key) => partitioners.penalty(key, self.partition),
                None => 0,
            };
            if penalty == 0 {
                return Some(reminted);
            }
            best = best.filter(|(lowest, _)| *lowest <= penalty).or(Some((penalty, reminted)));
        }
        best.map(|(_, reminted)| reminted)
    }
}

/// A record as a finding shows it.
pub fn describe(record: &Record) -> String {
    let show = |bytes: &[u8]| {
        let start = &bytes[..bytes.len().min(LONGEST_SHOWN)];
        let text = str::from_utf8(start)
            .ok()
            .filter(|text| !text.contains('\0'))
            .map_or_else(|| start.escape_ascii().to_string(), String::from);
        if start.len() < bytes.len() { text + "…" } else { text }
    };
    let value = record.value.as_deref().map(show).unwrap_or_default();
    record.key.as_deref().map_or_else(|| value.clone(), |key| format!("key {}, value {value}", show(key)))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn record(key: Option<&str>, value: &'static [u8]) -> Record {
        Record { key: key.map(|key| key.to_string().into()), value: Some(value.into()), headers: vec![] }
    }

    fn build(rehearsed: &[(Record, i32)], own: &[Record], partition: i32) -> Result<Option<Record>, &'static str> {
        let tests = Tests::default();
        let templates =
            rehearsed.iter().filter_map(|(record, partition)| Template::of(record, *partition, &tests)).collect();
        let rehearsed = &TopicUsage { templates, ..TopicUsage::default() };
        let build = RecordBuilder {
            turn: 0,
            rehearsed,
            own,
            shared: &[],
            values: &Constants::default(),
            rule: &TopicRule::default(),
            tests: &tests,
            partition,
            partition_count: 8,
        };
        Ok(build.make(&mut ChaCha8Rng::seed_from_u64(1))?.map(|reminted| reminted.record))
    }

    #[test]
    fn a_key_lands_where_the_suites_partitioner_would_put_it() {
        let by_crc = |key: &[u8]| (crc32fast::hash(key) % 8).cast_signed();
        let rehearsed = ["a", "b", "c"].map(|key| (record(Some(key), b"{}"), by_crc(key.as_bytes())));
        for partition in 0..8 {
            assert_eq!(by_crc(&build(&rehearsed, &[], partition).unwrap().unwrap().key.unwrap()), partition);
        }
    }

    #[test]
    fn an_opaque_record_is_replayed_only_if_runs_differ() {
        let (earlier, later) = (record(None, b"\xff\x01\xfe"), record(None, b"\xff\x02\xfe"));
        let rehearsed = [(earlier.clone(), 0)];
        assert_eq!(build(&rehearsed, &[], 0), Ok(None));
        assert_eq!(build(&rehearsed, &[later], 0), Ok(Some(earlier.clone())));
        assert!(build(&rehearsed, &[earlier], 0).unwrap_err().contains("no identity"));
        assert!(build(&[], &[], 0).unwrap_err().contains("produces nothing"));
    }
}
