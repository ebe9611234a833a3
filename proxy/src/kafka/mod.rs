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
mod guard;
mod log;
mod names;
mod offsets;
mod produce;
mod relay;
mod splice;
mod tap;
mod translate;
pub mod varint;
mod versions;
mod wire;

use std::io;
use std::sync::Arc;

use crate::Endpoint;
use addresses::Brokers;

pub use aside::Aside;
pub use batch::Record;
pub use connection::Connection;
pub use log::Partition;
pub use offsets::{Real, Virtual};
pub use tap::{Event, Idle, Name, Produced, Request, SessionTap, Tap};
pub use wire::WireError;

/// Stands in front of one cluster, with a listener for each broker, for as long as it lives.
pub struct Proxy(Arc<Brokers>);

impl Default for Proxy {
    fn default() -> Self {
        Self(Brokers::new())
    }
}

impl Proxy {
    /// The address that leads to `broker`. Brokers that replies name get theirs unasked.
    pub fn address_of(&self, broker: &Endpoint) -> io::Result<Endpoint> {
        self.0.proxy_for(broker)
    }

    /// Shows every connection from now on to `tap`, on a log without foreign records.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        self.0.log.lock().begin_run();
        self.0.board.attach(tap);
    }

    /// Ends every connection, and refuses new ones until the next [`attach`](Self::attach).
    pub async fn detach(&self) {
        self.0.board.detach().await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.0.stop_listening();
    }
}
