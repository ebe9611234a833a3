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

mod addresses;
mod aside;
mod batch;
mod compression;
mod connection;
mod fetch;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod guard;
mod log;
mod login;
mod names;
mod offsets;
mod produce;
mod relay;
mod splice;
mod standing;
mod tap;
mod translate;
pub mod varint;
mod versions;
mod wire;

use std::io;
use std::sync::Arc;

use crate::standing::Rota;
use crate::tls::Connector;
use crate::{Endpoint, Front};
use addresses::{Brokers, Way};

pub use addresses::Divert;
pub use aside::Aside;
pub use batch::Record;
pub use connection::Connection;
pub use log::Partition;
pub use login::Login;
pub use offsets::{Real, Virtual};
pub use tap::{Event, Idle, Name, Produced, Request, SessionTap, Tap};
pub use wire::WireError;

/// Stands in front of one cluster, with a listener for each broker, for as long as it lives.
pub struct Proxy {
    brokers: Arc<Brokers>,
    rota: Option<Arc<Rota<dyn Tap>>>,
}

impl Proxy {
    pub fn new(front: Front, tls: Option<Connector>, divert: Option<Divert>) -> Self {
        let rota = front.is_standing.then(Arc::<Rota<dyn Tap>>::default);
        let brokers = Brokers::new(front, tls, divert);
        rota.iter().for_each(|rota| brokers.board.attach(rota.clone()));
        Self { brokers, rota }
    }

    /// The address that leads to `broker`. Brokers that replies name get theirs unasked.
    pub fn address_of(&self, broker: &Endpoint) -> io::Result<Endpoint> {
        self.brokers.listener(broker, Way::Told, None)
    }

    /// The same, for connections that are diverted from the broker.
    pub fn diversion_of(&self, broker: &Endpoint) -> io::Result<Endpoint> {
        self.brokers.listener(broker, Way::Diverted, None)
    }

    pub fn connections(&self) -> usize {
        self.brokers.board.connections()
    }

    /// Shows every connection from now on to `tap`, on a log without foreign records.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        match &self.rota {
            Some(rota) => {
                self.brokers.log.lock().resume();
                rota.begin(tap);
            }
            None => {
                self.brokers.log.lock().begin_run();
                self.brokers.board.attach(tap);
            }
        }
    }

    /// Ends every connection, and refuses new ones until the next [`attach`](Self::attach).
    ///
    /// A standing proxy keeps them instead. Their clients hold offsets, so no offset may change: foreign
    /// records leave gaps behind, as if they had been compacted away.
    pub async fn detach(&self) {
        match &self.rota {
            Some(rota) => {
                self.brokers.log.lock().retire();
                rota.end().await;
            }
            None => self.brokers.board.detach().await,
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.brokers.stop_listening();
    }
}
