//! What a failed test's sleeps had to do with its failure.

use std::time::Duration;

use super::event::{Gate, Point};
use super::sleep_holds::Episode;
use super::timeline::Timeline;
use super::{WaitAnalysis, WaitBehaviour};
use crate::run::SleepSite;

/// One sleep that had requests held from its start.
#[derive(Clone, Debug)]
pub struct SleepAnalysis {
    pub site: SleepSite,
    /// The sleep's length, with those of the later sleeps that the holds lasted through.
    pub slept: Duration,
    /// From the end of the last of them to the failure.
    pub since_waking: Duration,
    /// It counts as a sleep here only if the test failed while the requests were still held.
    pub wait: WaitAnalysis,
}

impl Timeline {
    /// In the order of the sleeps.
    pub fn read_sleeps(&self, test: &str) -> Vec<SleepAnalysis> {
        let Some(track) = self.tests.get(test) else { return vec![] };
        let (Some(holds), Some(ended)) = (&track.sleep_holds, track.ended) else { return vec![] };
        let analyse = |Episode { site, first_held, woke, slept, released }: &Episode| {
            let (since, resource) = first_held.clone()?;
            let failed_meanwhile = woke.is_some() && released.is_none_or(|released| ended <= released);
            let gate =
                Gate { test: test.into(), kind: Point::Sleep { stack: site.stack.to_string(), plan: holds.plan } };
            let behaviour = if failed_meanwhile { WaitBehaviour::KeptItsSchedule } else { WaitBehaviour::HeldOn };
            let times = [ended - since, woke.unwrap_or(ended) - since];
            let wait =
                WaitAnalysis { sleep: Some(site.clone()), ..WaitAnalysis::new(behaviour, gate, resource, times) };
            let since_waking = ended.saturating_duration_since(woke.unwrap_or(ended));
            Some(SleepAnalysis { site: site.clone(), slept: *slept, since_waking, wait })
        };
        holds.episodes.iter().filter_map(analyse).collect()
    }

    /// Whether it had to guess which of several requests the test was awaiting.
    pub fn has_guessed(&self, test: &str) -> bool {
        self.tests.get(test).and_then(|track| track.sleep_holds.as_ref()).is_some_and(|holds| holds.has_guessed)
    }

    /// The sleeps that the test went through.
    pub fn sleeps_of(&self, test: &str) -> impl Iterator<Item = &SleepSite> {
        self.tests.get(test).into_iter().flat_map(|track| &track.sleeps).map(|sleep| &sleep.site)
    }
}
