//! What the proxy shows to a tap, and what a tap may do about it.

use std::time::Duration;

use super::Produced;
use super::{Partition, Real, Record, SideChannel};
use crate::BoxFuture;
use crate::socket::{Endpoint, Peer};

/// Watches the connections of one run.
pub trait Tap: Send + Sync {
    fn open(&self, peer: Peer) -> Box<dyn SessionTap>;

    /// The proxy closed a connection, or could not make one.
    fn closed(&self, reason: String);

    /// A broker that the proxy had reached before is now unreachable.
    fn lost(&self, broker: &Endpoint);
}

/// Watches one connection. Its requests are served one at a time, as a broker serves them.
pub trait SessionTap: Send {
    fn event(&mut self, event: Event<'_>);

    /// Whether it neither holds a produce nor uses the side channel around one. If so, further produces are shown to it
    /// and sent on before the first has been answered.
    fn only_watches(&self) -> bool {
        false
    }

    /// The client has sent a request that can be held.
    fn decide(&mut self, _request: Request<'_>) -> Action {
        Action::Forward
    }

    /// The client has sent a produce. It cannot be held here, but in [`Self::before_produce`].
    fn decide_produce(&mut self, _batches: &[Produced]) -> Action {
        Action::Forward
    }

    /// A request is too old for its offsets to be translated, and the connection is about to be closed.
    fn refused_as_too_old(&mut self) {}

    /// Whether a fetch must not show the records that it found yet. It is asked again shortly.
    fn withholds(&mut self, _partition: &Partition) -> bool {
        false
    }

    /// Whether a fetch that found several batches shows only the first, or of a single batch only the first record. It
    /// is asked before [`Self::withholds`].
    fn splits(&mut self, _partition: &Partition) -> bool {
        false
    }

    /// Whether to answer as though another client had got there first: a group's partitions are all
    /// assigned elsewhere, and a topic that has just been created already existed.
    fn is_taken(&mut self, _name: Name<'_>) -> bool {
        false
    }

    /// Whether to answer as though the broker had yet to make this change to the topic.
    fn lags(&mut self, _topic: &str, _change: Change) -> bool {
        false
    }

    /// Such an answer is about to be sent, and waits for the future.
    fn before_stale_answer(&mut self, _topic: &str) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// A request that reads these partitions or their offsets is sent on when this ends.
    fn before_read<'a>(
        &'a mut self,
        _side_channel: SideChannel<'a>,
        _partitions: &'a [Partition],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// The batches are sent on when this ends.
    fn before_produce<'a>(
        &'a mut self,
        _side_channel: SideChannel<'a>,
        _batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// The produce has been answered, and the client is told when this ends. `appended` are the partitions that took
    /// their batch, and is empty if it wanted no answer.
    fn after_produce<'a>(
        &'a mut self,
        _side_channel: SideChannel<'a>,
        _appended: &'a [Partition],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// The [`Event::Delivered`] that follows is of real records, and maybe of foreign ones too.
    fn delivers_real_records(&mut self, _partition: &Partition) {}

    /// How long a fetch of these partitions may wait at the broker before [`Self::idle`] is asked.
    fn patience(&mut self, _partitions: &[Partition]) -> Duration {
        Duration::MAX
    }

    /// A fetch has found nothing, and is at the end of these partitions.
    fn idle<'a>(&'a mut self, _side_channel: SideChannel<'a>, _partitions: &'a [Partition]) -> BoxFuture<'a, Idle> {
        Box::pin(async { Idle::Reply })
    }
}

/// What the proxy does with a request.
#[derive(Default)]
#[non_exhaustive]
pub enum Action {
    #[default]
    Forward,
    /// It is forwarded when the future ends.
    Hold(BoxFuture<'static, ()>),
    /// A commit is answered with this error code. It reaches the broker if `is_applied`.
    Fail { code: i16, is_applied: bool },
    /// A produce is answered with this error code for these topics. Its other topics reach the broker.
    FailTopics { code: i16, topics: Vec<String> },
    /// The connection is dropped with no answer. The request reaches the broker only if `is_applied`.
    Cut { is_applied: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Idle {
    /// Tell the consumer now that it has caught up.
    Reply,
    /// Go on waiting, for as long as the consumer asked to.
    Wait,
    /// There is something new: look again even if that time is up.
    Retry,
}

#[derive(Clone, Copy, Debug)]
pub enum Name<'a> {
    Group(&'a str),
    Topic(&'a str),
}

/// What a broker does after it has acknowledged the request for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Creation,
    Deletion,
    /// The end of a transaction is written to its partitions.
    Marker,
    /// The same for the offsets that it commits for a group, whose name is then given in place of a topic's.
    Offsets,
}

/// A request that can be held.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Join {
        group: &'a str,
        /// Otherwise it is by the consumer protocol of KIP-848.
        is_classic: bool,
    },
    LatestOffset {
        topic: &'a str,
    },
    Commit {
        group: &'a str,
    },
    /// A producer adds a group's offsets to its transaction.
    CommitInTransaction {
        group: &'a str,
    },
    /// A look at a group's committed offsets.
    Committed {
        group: &'a str,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Request,
    /// A produce has been answered, or sent if it wants no answer.
    Acknowledged,
    /// Any other request has been answered.
    Answered,
    /// A request whose answer the proxy cannot make [lag](SessionTap::lags). Any topic that it is about is named in it.
    Unread {
        request: &'a [u8],
    },
    /// A client has asked to commit or abort a transaction that wrote to the topic.
    TransactionEnded {
        topic: &'a str,
        transactional_id: &'a str,
    },
    /// A client has asked to commit a transaction that has offsets of the group.
    OffsetsCommitted {
        group: &'a str,
        transactional_id: &'a str,
    },
    /// The broker has refused to end the transaction.
    EndRefused {
        transactional_id: &'a str,
    },
    /// A client fetched from the topic or looked up its offsets.
    Read {
        topic: &'a str,
    },
    /// The broker has shown where a partition's real log ends, or ended before a produce.
    End {
        partition: &'a Partition,
        offset: Real,
    },
    /// A fetch was answered with real or foreign records.
    Delivered {
        partition: &'a Partition,
        /// The first of the foreign ones.
        foreign: Option<&'a Record>,
    },
    /// A fetch began at an offset that the client did not learn in this run. It must keep offsets
    /// somewhere that the proxy cannot translate.
    UnrevealedOffset {
        topic: &'a str,
    },
    TopicCreated {
        topic: &'a str,
    },
    GroupDeleted {
        group: &'a str,
    },
    TopicDeleted {
        topic: &'a str,
    },
}
