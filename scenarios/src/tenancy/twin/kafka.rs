//! The twin seems to have taken the suite's constant group and topic names first.
//!
//! A name is constant if the rehearsal used it too. The rival group member exists only in the proxy's replies, so no
//! real group is rebalanced.

use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::{Event, Name, SessionTap};
use parking_lot::Mutex;

use super::ID;
use crate::heuristics::test_names::is_made_from;
use crate::kafka::{KafkaScenario, Model};
use crate::run::{Injection, Relevance, Resource};
use crate::tenancy::TenancyRun;

pub struct Twin {
    pub run: Arc<TenancyRun>,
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
        let Twin { run, rehearsed, topics } = &*self.twin;
        let tests = self.twin.run.tracker.tests(&self.peer);
        let (resource, is_constant, what) = match name {
            Name::Group(group) => {
                (Resource::group(group), rehearsed.groups.contains(group), "a rival member got every partition")
            }
            // Only a topic that the rehearsal deleted counts. Any other already exists, with or without a twin.
            Name::Topic(topic) => (
                Resource::topic(topic),
                rehearsed.topics.get(topic).is_some_and(|topic| topic.is_deleted),
                "the topic already existed",
            ),
        };
        let is_taken = is_constant
            && !is_made_from(resource.name(), &tests)
            && run.may_crowd(&resource, &tests)
            && !run.rules.reserves(&resource, &tests);
        if is_taken {
            if resource.is_topic() {
                topics.lock().insert(resource.name().into());
            }
            run.journal.lock().inject(&tests, resource, Injection::one(ID, what, Relevance::UnkeyedWrite));
        }
        is_taken
    }
}
