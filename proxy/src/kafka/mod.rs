//! The Kafka proxy.
//!
//! Clients see a virtual log: the broker's, with foreign records spliced in and hidden ones taken
//! out. Every offset that crosses the proxy is translated between the two.
//!
//! ```text
//! real      0  1  2  3     4
//!           a  b  ×  c     d       × is hidden
//! virtual   a  b     c  F  d       F is foreign
//!           0  1     2  3  4
//! ```

mod client;
mod footprint;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod log;
mod persistent;
mod position;
mod produced;
mod relay;
mod side_channel;
mod tap;
mod wire;

use std::io;
use std::sync::Arc;

use crate::net::sniff::Incoming;
use crate::net::tap_slot::TapSlot;
use crate::net::{ListenConfig, Upstream};
use crate::socket::Endpoint;
use crate::tls::Connector;
use relay::addresses::{BrokerListener, Brokers, ListenerKind};

pub use client::Connection;
pub use client::groups::Member;
pub use client::layout::{Layout, TopicLayout};
pub use client::login::Login;
pub use footprint::{Appended, Creation, Footprint, GroupFootprint, StoredBatch, TopicFootprint};
pub use position::{Commit, Partition, Real, Virtual};
pub use produced::Produced;
pub use relay::addresses::Divert;
pub use side_channel::SideChannel;
pub use tap::{Action, Change, Event, Idle, Name, Request, SessionTap, Tap};
pub use wire::batch::Record;
pub use wire::{WireError, error_code, error_name, is_retriable, varint};

/// Stands in front of one cluster, with a listener for each broker, for as long as it lives.
pub struct Proxy {
    brokers: Arc<Brokers>,
    tap_slot: Option<Arc<TapSlot<dyn Tap>>>,
}

impl Proxy {
    pub fn new(config: ListenConfig, tls: Option<Connector>, divert: Option<Divert>) -> Self {
        let tap_slot = config.is_standing.then(Arc::<TapSlot<dyn Tap>>::default);
        let brokers = Brokers::new(config, tls, divert);
        tap_slot.iter().for_each(|tap_slot| brokers.listeners.attach(tap_slot.clone()));
        Self { brokers, tap_slot }
    }

    /// The proxy's address for `broker`. A broker that a reply names gets a listener without this being called.
    pub fn address_of(&self, broker: &Endpoint) -> io::Result<Endpoint> {
        self.brokers.listener(broker, ListenerKind::Advertised, None)
    }

    /// Like [`Self::address_of`], for connections that are diverted from the broker.
    pub fn diversion_of(&self, broker: &Endpoint) -> io::Result<Endpoint> {
        self.brokers.listener(broker, ListenerKind::Diverted, None)
    }

    /// Serves a connection that was meant for `broker`, and was accepted elsewhere. The broker may go away at any time.
    pub fn serve(&self, broker: &Endpoint, Incoming { socket, peer }: Incoming) {
        let broker_listener = Arc::new(BrokerListener {
            brokers: self.brokers.clone(),
            broker: Upstream { endpoint: broker.clone(), tls: None },
            acceptor: None,
            kind: ListenerKind::Diverted,
            was_reached: false.into(),
        });
        self.brokers.listeners.admit(socket, peer, |accepted| relay::serve(accepted, broker_listener));
    }

    pub fn connections(&self) -> usize {
        self.brokers.listeners.connections()
    }

    /// From now on it notes what clients make, run after run.
    pub fn begin_footprint(&self) {
        self.brokers.log.lock().footprint = Some(Default::default());
    }

    pub fn end_footprint(&self) -> Option<Footprint> {
        self.brokers.log.lock().footprint.take()
    }

    /// Until this is called again, later runs do not see what clients have produced so far to the wanted topics.
    pub fn hide_earlier_records(&self, is_wanted: impl Fn(&str) -> bool) {
        self.brokers.log.lock().hide_produced(is_wanted);
    }

    /// Shows every connection from now on to `tap`, on a log without foreign records.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        match &self.tap_slot {
            Some(tap_slot) => {
                self.brokers.log.lock().resume();
                tap_slot.begin(tap);
            }
            None => {
                self.brokers.log.lock().begin_run();
                self.brokers.listeners.attach(tap);
            }
        }
    }

    /// Ends every connection, and refuses new ones until the next [`attach`](Self::attach).
    ///
    /// With [`ListenConfig::is_standing`], the connections stay open instead. Their clients hold offsets, so no offset
    /// may change: foreign records leave gaps behind, as if they had been compacted away.
    pub async fn detach(&self) {
        match &self.tap_slot {
            Some(tap_slot) => {
                self.brokers.log.lock().retire();
                tap_slot.end().await;
            }
            None => self.brokers.listeners.detach().await,
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.brokers.stop_listening();
    }
}
