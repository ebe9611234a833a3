//! Hands connections that stay open from one tap to the next.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::listeners::DRAIN;
use crate::BoxFuture;

/// Holds the current tap. The slot itself is attached to the listeners for good, and forwards each call to that tap.
pub(crate) struct TapSlot<T: ?Sized>(Arc<Mutex<Option<Generation<T>>>>);

/// One tap, for as long as it is the current one.
struct Generation<T: ?Sized> {
    tap: Arc<T>,
    over: CancellationToken,
    /// The connections that were opened in this generation.
    newcomers: TaskTracker,
}

/// One connection's session with whichever tap is the current one.
pub(crate) struct SessionSlot<T: ?Sized, S: ?Sized> {
    tap_slot: TapSlot<T>,
    session: Option<(Box<S>, CancellationToken)>,
    /// Counts it among the newcomers of the generation in which it connected.
    newcomer: Option<TaskTrackerToken>,
}

impl<T: ?Sized> Default for TapSlot<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: ?Sized> TapSlot<T> {
    pub fn begin(&self, tap: Arc<T>) {
        let generation = Generation { tap, over: CancellationToken::new(), newcomers: TaskTracker::new() };
        if let Some(previous) = self.0.lock().replace(generation) {
            previous.over.cancel();
        }
    }

    /// Ends the current generation, and releases every hold. Connections that were opened in it first get a moment to
    /// close.
    pub async fn end(&self) {
        let Some(newcomers) = self.0.lock().as_ref().map(|generation| generation.newcomers.clone()) else { return };
        newcomers.close();
        let _ = tokio::time::timeout(DRAIN, newcomers.wait()).await;
        if let Some(generation) = self.0.lock().take() {
            generation.over.cancel();
        }
    }

    pub fn tap(&self) -> Option<Arc<T>> {
        self.0.lock().as_ref().map(|generation| generation.tap.clone())
    }

    pub fn session_slot<S: ?Sized>(&self) -> SessionSlot<T, S> {
        let newcomer = self.0.lock().as_ref().map(|generation| generation.newcomers.token());
        SessionSlot { tap_slot: Self(self.0.clone()), session: None, newcomer }
    }
}

impl<T: ?Sized, S: ?Sized> SessionSlot<T, S> {
    /// The connection's session with the current tap, opened when it is first needed.
    pub fn session(&mut self, open: impl FnOnce(&T) -> Box<S>) -> Option<&mut S> {
        if self.session.as_ref().is_none_or(|(_, over)| over.is_cancelled()) {
            let generation =
                self.tap_slot.0.lock().as_ref().map(|generation| (generation.tap.clone(), generation.over.clone()));
            self.session = generation.map(|(tap, over)| (open(&tap), over));
        }
        self.session.as_mut().map(|(session, _)| &mut **session)
    }

    pub fn is_newcomer(&self) -> bool {
        self.newcomer.as_ref().is_some_and(|token| !token.task_tracker().is_closed())
    }

    /// Wraps a hold so that it ends when the generation does.
    pub fn until_over(&self) -> impl FnOnce(BoxFuture<'static, ()>) -> BoxFuture<'static, ()> + Send + use<T, S> {
        let over = self.session.as_ref().map(|(_, over)| over.clone()).unwrap_or_default();
        move |hold| {
            Box::pin(async move {
                tokio::select! {
                    biased;
                    () = over.cancelled() => {}
                    () = hold => {}
                }
            })
        }
    }
}
