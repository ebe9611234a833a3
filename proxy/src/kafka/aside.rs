//! What a tap can do between a client's requests. It uses the client's own connection, which is
//! already logged in and leads to the partition's leader.

use parking_lot::Mutex;

use super::batch::Batch;
use super::log::Log;
use super::{Connection, Partition, Record, WireError};

pub struct Aside<'a> {
    pub(super) broker: &'a mut Connection,
    pub(super) log: &'a Mutex<Log>,
}

impl Aside<'_> {
    pub fn reborrow(&mut self) -> Aside<'_> {
        Aside { broker: self.broker, log: self.log }
    }

    pub fn partition_count(&self, topic: &str) -> Option<usize> {
        self.log.lock().partition_count(topic)
    }

    pub async fn is_compacted(&mut self, topic: &str) -> Result<bool, WireError> {
        self.broker.is_compacted(topic).await
    }

    /// Appends a record that only this run's clients will see.
    pub async fn splice(&mut self, partition: &Partition, record: &Record) -> Result<(), WireError> {
        let Partition { topic, index } = partition;
        if self.log.lock().map(topic, *index).anchor().is_none() {
            let end = self.broker.end_offset(partition).await?;
            self.log.lock().map(topic, *index).saw_end(end);
        }
        let appended = self.log.lock().map(topic, *index).append(Batch::of(record));
        appended
            .map(drop)
            .ok_or_else(|| WireError::Malformed("a client holds an offset past the end of the log".into()))
    }

    /// Really produces a record, which later runs will not see.
    pub async fn write(&mut self, partition: &Partition, record: &Record) -> Result<(), WireError> {
        let offset = self.broker.produce(partition, record).await?;
        self.log.lock().hide_later(partition, offset);
        Ok(())
    }
}
