//! Whose records a partition holds from some offset on.

use cotenant_proxy::kafka::{Appended, StoredBatch};
use cotenant_proxy::kafka::{Connection, Partition, Real, WireError};

/// The more records that must not be lost, the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backlog {
    Empty,
    /// Every record came from a later run, through the proxy.
    OfLaterRuns,
    OfOthers,
}

impl Backlog {
    /// Also returns the partition's end. It fetches only where `appended` does not account for the offsets.
    pub async fn read(
        leader: &mut Connection,
        partition: &Partition,
        from: Real,
        appended: &Appended,
    ) -> Result<(Self, Real), WireError> {
        let end = leader.end_offset(partition).await?;
        let mut position = from;
        if appended.skip(from) < end {
            position = position.max(leader.start_offset(partition).await?);
        }
        let mut backlog = if appended.reaches(position) { Self::OfLaterRuns } else { Self::Empty };
        while backlog != Self::OfOthers && appended.skip(position) < end {
            position = appended.skip(position);
            let batches = leader.stored(partition, position).await?;
            // What cannot be read may be anyone's.
            let Some(last) = batches.last().filter(|last| last.offsets.end > position) else {
                return Ok((Self::OfOthers, end));
            };
            position = last.offsets.end;
            backlog = backlog.max(Self::of(&batches, appended));
        }
        Ok((backlog, end))
    }

    /// Whose the first record from `from` on is.
    pub async fn first(
        leader: &mut Connection,
        partition: &Partition,
        from: Real,
        appended: &Appended,
    ) -> Result<Self, WireError> {
        let end = leader.end_offset(partition).await?;
        let mut position = from.max(leader.start_offset(partition).await?);
        while position < end {
            let batches = leader.stored(partition, position).await?;
            match (batches.iter().find(|batch| !batch.is_control), batches.last()) {
                (Some(first), _) => return Ok(Self::of(std::slice::from_ref(first), appended)),
                (None, Some(marker)) if marker.offsets.end > position => position = marker.offsets.end,
                _ => return Ok(Self::OfOthers),
            }
        }
        Ok(Self::Empty)
    }

    fn of(batches: &[StoredBatch], appended: &Appended) -> Self {
        let whose = |batch| if appended.includes(batch) { Self::OfLaterRuns } else { Self::OfOthers };
        batches.iter().filter(|batch| !batch.is_control).map(whose).max().unwrap_or(Self::Empty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_transaction_is_nobodys_record() {
        let batch = |is_control| StoredBatch { offsets: Real(0)..Real(1), checksum: 0, is_control };
        assert_eq!(Backlog::of(&[batch(true)], Appended::NONE), Backlog::Empty);
        assert_eq!(Backlog::of(&[batch(true), batch(false)], Appended::NONE), Backlog::OfOthers);
    }
}
