//! Ctrl-C and other signals to stop. They never end cotenant at once, since it has foreign rows to remove first.

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::error::Failure;

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<Option<Signal>>);

impl Interrupt {
    pub fn listen() -> Result<Self, Failure> {
        let (sender, receiver) = watch::channel(None);
        for which in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            let mut arrivals =
                signal(SignalKind::from_raw(which as i32)).map_err(Failure::blocked("cannot listen for signals"))?;
            let sender = sender.clone();
            tokio::spawn(async move {
                arrivals.recv().await;
                sender.send_replace(Some(which));
            });
        }
        Ok(Self(receiver))
    }

    pub async fn arrived(&self) -> Signal {
        match self.0.clone().wait_for(Option::is_some).await.ok().and_then(|signal| *signal) {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.0.borrow().map_or(Ok(()), |signal| Err(Failure::Interrupted(signal as u8)))
    }

    /// Drops `work` if a signal comes first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            signal = self.arrived() => Err(Failure::Interrupted(signal as u8)),
            result = work => result,
        }
    }
}
