//! What a tap can do between a client's requests. It uses the client's own connection, which is
//! already logged in and leads to the partition's leader.

use parking_lot::Mutex;

use super::log::Log;
use super::wire::batch::Batch;
use super::{Connection, Partition, Record, Virtual, WireError};

/// The limit for each partition. Only `cotenant serve` gets that far, since it cannot forget their offsets.
const MOST_FOREIGN: usize = 6_000_000;

pub struct SideChannel<'a> {
    pub(super) broker: &'a mut Connection,
    pub(super) log: &'a Mutex<Log>,
}

impl SideChannel<'_> {
    pub fn reborrow(&mut self) -> SideChannel<'_> {
        SideChannel { broker: self.broker, log: self.log }
    }

    pub fn partition_count(&self, topic: &str) -> Option<usize> {
        self.log.lock().partition_count(topic)
    }

    pub async fn is_compacted(&mut self, topic: &str) -> Result<bool, WireError> {
        self.broker.is_compacted(topic).await
    }

    /// Appends `count` records that only this run's clients will see, repeating `records` as needed.
    pub async fn splice(&mut self, partition: &Partition, records: &[Record], count: usize) -> Result<(), WireError> {
        self.check_clients()?;
        let Partition { topic, index } = partition;
        if self.log.lock().map(topic, *index).anchor().is_none() {
            let end = self.broker.end_offset(partition).await?;
            self.log.lock().map(topic, *index).saw_end(end);
        }
        let batches: Vec<_> = records.iter().map(Batch::of).collect();
        let mut log = self.log.lock();
        if log.is_between_runs {
            return Err(std::io::Error::other("the pass is over").into());
        }
        let map = log.map(topic, *index);
        if map.foreign_from(Virtual(0)).len() + count > MOST_FOREIGN {
            return Err(WireError::Malformed(format!(
                "the partition has had {MOST_FOREIGN} foreign records; start `serve` anew"
            )));
        }
        let appended = batches.into_iter().cycle().take(count).try_for_each(|batch| map.append(batch).map(drop));
        appended.ok_or_else(|| WireError::Malformed("a client holds an offset past the end of the log".into()))
    }

    /// Really produces a record, which later runs will not see.
    pub async fn write(&mut self, partition: &Partition, record: &Record) -> Result<(), WireError> {
        self.check_clients()?;
        let offset = self.broker.produce(partition, record).await?;
        let mut log = self.log.lock();
        log.hide_later(partition, offset, record);
        log.note(|footprint| footprint.appended_mut(partition).add(offset..offset.plus(1)));
        Ok(())
    }

    fn check_clients(&self) -> Result<(), WireError> {
        const TOO_OLD: &str = "a client uses requests from before Kafka 0.11, whose offsets cotenant cannot translate";
        if self.log.lock().has_old_client { Err(WireError::Malformed(TOO_OLD.into())) } else { Ok(()) }
    }
}
