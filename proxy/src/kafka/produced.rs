//! The batches of a produce.

use bytes::Bytes;

use super::wire::batch::Batch;
use super::{Partition, Record};

/// What a client is about to append to one partition.
pub struct Produced {
    pub partition: Partition,
    /// Positions among [`Self::records`] of those that later runs are not to see.
    pub hide_later: Vec<usize>,
    pub(super) batches: Bytes,
}

impl Produced {
    /// How many offsets it will take.
    pub fn span(&self) -> i64 {
        Batch::split(&self.batches).map(|batch| batch.span()).sum()
    }

    pub fn is_transactional(&self) -> bool {
        Batch::split(&self.batches).any(|batch| batch.is_transactional())
    }

    /// Decoded on demand. What cannot be decoded is for the broker to refuse.
    pub fn records(&self) -> Vec<Record> {
        Batch::split(&self.batches).map_while(|batch| batch.records()).flatten().collect()
    }
}
