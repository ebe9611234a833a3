//! Accepts connections for whichever tap is attached, and ends them all when it is detached.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::socket::{Listener, Peer, Socket};

/// How long servers get to finish with clients that have gone. Postgres releases a session's
/// locks and publishes its statistics before it closes the socket.
pub(crate) const DRAIN: Duration = Duration::from_millis(500);
/// For each proxy. Later clients are refused.
pub const MOST_CONNECTIONS: usize = 4096;
/// The pause after a failed accept, which is usually a lack of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

pub(crate) struct Listeners<T: ?Sized> {
    attached: Mutex<Option<Attachment<T>>>,
}

pub(crate) struct Accepted<T: ?Sized> {
    pub socket: Socket,
    pub peer: Peer,
    pub tap: Arc<T>,
    pub is_one_too_many: bool,
}

struct Attachment<T: ?Sized> {
    tap: Arc<T>,
    connections: TaskTracker,
    hang_up: CancellationToken,
}

impl<T: ?Sized + Send + Sync + 'static> Listeners<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { attached: Mutex::new(None) })
    }

    pub fn attach(&self, tap: Arc<T>) {
        let attachment = Attachment { tap, connections: TaskTracker::new(), hang_up: CancellationToken::new() };
        if let Some(previous) = self.attached.lock().replace(attachment) {
            previous.hang_up.cancel();
        }
    }

    pub fn connections(&self) -> usize {
        self.attached.lock().as_ref().map_or(0, |attachment| attachment.connections.len())
    }

    pub async fn detach(&self) {
        let Some(Attachment { connections, hang_up, .. }) = self.attached.lock().take() else {
            return;
        };
        connections.close();
        let _ = tokio::time::timeout(DRAIN, connections.wait()).await;
        hang_up.cancel();
        connections.wait().await;
    }

    /// With no tap attached, the client is refused.
    pub fn admit<F: Future<Output = ()> + Send + 'static>(
        &self,
        socket: Socket,
        peer: Peer,
        serve: impl FnOnce(Accepted<T>) -> F,
    ) {
        if let Some(Attachment { tap, connections, hang_up }) = &*self.attached.lock() {
            let is_one_too_many = connections.len() >= MOST_CONNECTIONS;
            let connection = serve(Accepted { socket, peer, tap: tap.clone(), is_one_too_many });
            connections.spawn(hang_up.clone().run_until_cancelled_owned(connection));
        }
    }

    /// Serves `listener` until the handle is dropped.
    pub fn listen<F>(
        self: &Arc<Self>,
        listener: Listener,
        serve: impl Fn(Accepted<T>) -> F + Send + 'static,
    ) -> AbortOnDropHandle<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listeners = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let Ok((socket, peer)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                };
                listeners.admit(socket, peer, &serve);
            }
        }))
    }
}
