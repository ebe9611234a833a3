//! Ctrl-C, other signals to stop, and the end of a budget. They never end cotenant at once, since it has foreign rows to
//! remove first.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::error::Failure;

/// The part of a budget that is kept for stopping the suite, cleaning up and reporting, up to [`LONGEST_WIND_UP`].
const WIND_UP_SHARE: u32 = 10;
const LONGEST_WIND_UP: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<Option<Failure>>);

impl Interrupt {
    pub fn listen(budget: Option<Duration>) -> Result<Self, Failure> {
        let (sender, receiver) = watch::channel(None);
        for which in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            let mut arrivals =
                signal(SignalKind::from_raw(which as i32)).map_err(Failure::blocked("cannot listen for signals"))?;
            let sender = sender.clone();
            tokio::spawn(async move {
                arrivals.recv().await;
                sender.send_replace(Some(Failure::Interrupted(which as u8)));
            });
        }
        if let Some(budget) = budget {
            tokio::spawn(async move {
                tokio::time::sleep(budget - (budget / WIND_UP_SHARE).min(LONGEST_WIND_UP)).await;
                sender.send_modify(|reason| *reason = reason.take().or(Some(Failure::OutOfTime)));
            });
        }
        Ok(Self(receiver))
    }

    pub async fn arrived(&self) -> Failure {
        match self.0.clone().wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone()) {
            Some(reason) => reason,
            None => std::future::pending().await,
        }
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.0.borrow().clone().map_or(Ok(()), Err)
    }

    /// Drops `work` if it is cut short first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            reason = self.arrived() => Err(reason),
            result = work => result,
        }
    }
}
