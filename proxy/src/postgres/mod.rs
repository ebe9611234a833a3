//! The Postgres proxy.
//!
//! ```text
//! client ──frames──▶ session ──gate──▶ server      a tap may hold a statement at the gate
//! client ◀────────── session ◀─frames─ server      and sees each outcome as an event
//! ```

mod aside;
mod binding;
mod cancel;
mod frames;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod relay;
mod rows;
mod session;
mod standing;
mod startup;
mod statement;
mod tap;

use std::io;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::net::Listener;
use crate::standing::Rota;
use crate::switchboard::Switchboard;
use crate::{Endpoint, Front, Upstream};

pub use aside::Aside;
pub use rows::Row;
pub use startup::connect;
pub use statement::{Parameter, Source, Statement};
pub use tap::{Client, Event, Hold, Outcome, Route, SessionTap, Tap, Transaction};

/// Listens on one address and relays to one server, for as long as it lives.
pub struct Proxy {
    address: Endpoint,
    board: Arc<Switchboard<dyn Tap>>,
    rota: Option<Arc<Rota<dyn Tap>>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn start(front: &Front, server: Upstream) -> io::Result<Self> {
        let (listener, bound) = Listener::bind(&front.listen)?;
        let (board, rota) = (Switchboard::<dyn Tap>::new(), front.is_standing.then(Arc::<Rota<dyn Tap>>::default));
        rota.iter().for_each(|rota| board.attach(rota.clone()));
        let acceptor = front.acceptor(&server, Some("postgresql"))?;
        let junction = Arc::new(relay::Junction { server, acceptor, cancels: cancel::Registry::default() });
        let accepting = board.listen(listener, move |arrival| relay::serve(arrival, junction.clone()));
        Ok(Self { address: front.address(&bound, None), board, rota, _accepting: accepting })
    }

    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    pub fn connections(&self) -> usize {
        self.board.connections()
    }

    /// Shows every connection from now on to `tap`.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        match &self.rota {
            Some(rota) => rota.begin(tap),
            None => self.board.attach(tap),
        }
    }

    /// Ends every connection, and refuses new ones until the next [`attach`](Self::attach). A standing
    /// proxy keeps them instead, unwatched.
    pub async fn detach(&self) {
        match &self.rota {
            Some(rota) => rota.end().await,
            None => self.board.detach().await,
        }
    }
}
