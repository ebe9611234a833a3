//! The Postgres proxy.
//!
//! ```text
//! client ──frames──▶ session ──gate──▶ server      a tap may hold a statement at the gate
//! client ◀────────── session ◀─frames─ server      and sees each outcome as an event
//! ```

mod aside;
mod cancel;
mod frames;
mod relay;
mod rows;
mod session;
mod startup;
mod statement;
mod tap;

use std::io;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::Endpoint;
use crate::net::Listener;
use crate::switchboard::Switchboard;

pub use aside::Aside;
pub use rows::Row;
pub use statement::{Parameter, Source, Statement};
pub use tap::{Client, Event, Hold, Outcome, SessionTap, Tap, Transaction};

/// Listens on one address and relays to one server, for as long as it lives.
pub struct Proxy {
    address: Endpoint,
    board: Arc<Switchboard<dyn Tap>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn start(listen: &Endpoint, server: Endpoint) -> io::Result<Self> {
        let (listener, address) = Listener::bind(listen)?;
        let board = Switchboard::new();
        let upstream = Arc::new(relay::Upstream { server, cancels: cancel::Registry::default() });
        let accepting =
            board.listen(listener, move |socket, peer, tap| relay::serve(socket, peer, tap, upstream.clone()));
        Ok(Self { address, board, _accepting: accepting })
    }

    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    /// Shows every connection from now on to `tap`.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        self.board.attach(tap);
    }

    /// Ends every connection, and refuses new ones until the next [`attach`](Self::attach).
    pub async fn detach(&self) {
        self.board.detach().await;
    }
}
