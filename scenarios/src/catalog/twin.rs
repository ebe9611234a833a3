//! `twin` on Kafka: another copy of the suite has got to its constant names first. On Postgres it is
//! the `writer`'s row with the test's own constant keys.
//!
//! A name is constant if the rehearsal used it too. The rival is only in the replies, so no real group
//! is rebalanced.

use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::{Event, Name, SessionTap};
use parking_lot::Mutex;

use crate::kafka::{KafkaScenario, Model};
use crate::pass::{Injections, Pass, Relevance, Resource, Scenario};

pub struct Twin {
    pub pass: Arc<Pass>,
    pub rehearsed: Arc<Model>,
    /// The topics that the suite was told already existed, unless it has deleted them since.
    pub topics: Arc<Mutex<BTreeSet<String>>>,
}

struct Session {
    twin: Arc<Twin>,
    peer: Peer,
}

impl KafkaScenario for Twin {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { twin: self, peer })
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        if let Event::TopicDeleted { topic } = event {
            self.twin.topics.lock().remove(topic);
        }
    }

    fn is_taken(&mut self, name: Name<'_>) -> bool {
        let (Twin { pass, rehearsed, topics }, tests) = (&*self.twin, self.twin.pass.witness.tests(&self.peer));
        let (resource, is_constant, what) = match name {
            Name::Group(group) => {
                (Resource::group(group), rehearsed.groups.contains(group), "a rival member got every partition")
            }
            // One that the rehearsal left standing exists without a twin's help.
            Name::Topic(topic) => (
                Resource::topic(topic),
                rehearsed.topics.get(topic).is_some_and(|topic| topic.is_deleted),
                "the topic already existed",
            ),
        };
        let is_taken = is_constant && pass.is_in_focus(&resource) && !pass.rules.reserves(&resource, &tests);
        if is_taken {
            topics.lock().extend(resource.is_topic().then(|| resource.name().into()));
            pass.journal.lock().injected(
                &tests,
                resource,
                Injections::one(Scenario::Twin, what, Relevance::UnkeyedWrite),
            );
        }
        is_taken
    }
}
