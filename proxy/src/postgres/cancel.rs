//! Cancel requests for statements that the proxy is holding.
//!
//! The server ignores a cancel for a statement that it has not seen, so the statement is let go
//! first and the cancel follows it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

/// Finds a connection by the key that the server gave it, of any length.
#[derive(Default)]
pub(super) struct Registry(Mutex<HashMap<Vec<u8>, Weak<Latch>>>);

impl Registry {
    pub fn register(&self, key: &[u8], latch: &Arc<Latch>) {
        let mut latches = self.0.lock();
        if latches.len() == latches.capacity() {
            latches.retain(|_, latch| latch.strong_count() > 0);
        }
        latches.insert(key.to_vec(), Arc::downgrade(latch));
    }

    /// Returns once the connection with this key has no statement held.
    pub async fn release(&self, key: &[u8]) {
        let Some(latch) = self.0.lock().get(key).and_then(Weak::upgrade) else { return };
        let mut state = latch.0.subscribe();
        latch.0.send_if_modified(|state| {
            let held = *state == State::Held;
            if held {
                *state = State::Cancelled;
            }
            held
        });
        // With no reference kept here, the wait also ends if the connection does.
        drop(latch);
        let _ = state.wait_for(|state| *state != State::Cancelled).await;
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Flowing,
    Held,
    Cancelled,
}

#[derive(Default)]
pub(super) struct Latch(watch::Sender<State>);

impl Latch {
    /// Marks a statement as held, and returns if it is cancelled.
    pub async fn hold(&self) {
        self.0.send_if_modified(|state| {
            let flowing = *state == State::Flowing;
            if flowing {
                *state = State::Held;
            }
            flowing
        });
        let _ = self.0.subscribe().wait_for(|state| *state == State::Cancelled).await;
    }

    /// The held statement has been sent on.
    pub fn flow(&self) {
        self.0.send_replace(State::Flowing);
    }
}
