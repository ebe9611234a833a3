//! The Postgres proxy.
//!
//! ```text
//! client ──frames──▶ session ──gate──▶ server      a tap may hold a statement at the gate
//! client ◀────────── session ◀─frames─ server      and sees each outcome as an event
//! ```

mod binding;
mod cancel;
mod frames;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod persistent;
mod relay;
mod rows;
mod session;
mod side_channel;
mod startup;
mod statement;
mod tap;

use std::io;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::net::listeners::Listeners;
use crate::net::sniff::Incoming;
use crate::net::tap_slot::TapSlot;
use crate::net::{ListenConfig, Upstream};
use crate::socket::{Endpoint, Listener};

pub use rows::Row;
pub use side_channel::SideChannel;
pub use startup::connect;
pub use statement::{Parameter, Source, Statement, Transaction};
pub use tap::{Action, Client, Event, Hold, Outcome, Reply, Route, SessionTap, Tap};

/// Listens on one address and relays to one server, for as long as it lives.
pub struct Proxy {
    address: Endpoint,
    listeners: Arc<Listeners<dyn Tap>>,
    tap_slot: Option<Arc<TapSlot<dyn Tap>>>,
    shared: Arc<relay::Shared>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn start(config: &ListenConfig, server: Upstream) -> io::Result<Self> {
        let (listener, bound) = Listener::bind(&config.listen)?;
        let listeners = Listeners::<dyn Tap>::new();
        let tap_slot = config.is_standing.then(Arc::<TapSlot<dyn Tap>>::default);
        tap_slot.iter().for_each(|tap_slot| listeners.attach(tap_slot.clone()));
        let acceptor = config.acceptor(&server, Some("postgresql"))?;
        let shared = Arc::new(relay::Shared { server, acceptor, cancels: cancel::Registry::default() });
        let of_listener = shared.clone();
        let accepting = listeners.listen(listener, move |accepted| relay::serve(accepted, of_listener.clone()));
        Ok(Self { address: config.address(&bound, None), listeners, tap_slot, shared, _accepting: accepting })
    }

    /// Serves a connection that was accepted elsewhere.
    pub fn serve(&self, Incoming { socket, peer }: Incoming) {
        self.listeners.admit(socket, peer, |accepted| relay::serve(accepted, self.shared.clone()));
    }

    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    pub fn connections(&self) -> usize {
        self.listeners.connections()
    }

    /// Shows every connection from now on to `tap`.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        match &self.tap_slot {
            Some(tap_slot) => tap_slot.begin(tap),
            None => self.listeners.attach(tap),
        }
    }

    /// Ends every connection, and refuses new ones until the next [`attach`](Self::attach). With
    /// [`ListenConfig::is_standing`], the connections stay open instead, with no tap.
    pub async fn detach(&self) {
        match &self.tap_slot {
            Some(tap_slot) => tap_slot.end().await,
            None => self.listeners.detach().await,
        }
    }
}
