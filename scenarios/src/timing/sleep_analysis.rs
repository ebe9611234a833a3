//! What a failed test's sleeps had to do with its failure.

use std::time::Duration;

use super::sleep_holds::{Episode, SleepPlan};
use super::step::{Gate, Kind};
use super::timeline::Timeline;
use super::{WaitAnalysis, WaitBehaviour};
use crate::run::SleepSite;

/// One sleep that had requests held from its start.
#[derive(Clone, Debug)]
pub struct SleepAnalysis {
    pub site: SleepSite,
    pub plan: SleepPlan,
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
        let analyse = |Episode { site, nth, first_held, woke, slept, released }: &Episode| {
            let (since, resource) = first_held.clone()?;
            let failed_meanwhile = woke.is_some() && released.is_none_or(|released| ended <= released);
            let kind = Kind::Sleep { stack: site.stack.to_string(), plan: holds.plan };
            let wait = WaitAnalysis {
                behaviour: if failed_meanwhile { WaitBehaviour::KeptItsSchedule } else { WaitBehaviour::HeldOn },
                gate: Gate { test: test.into(), in_body: true, kind, ordinal: *nth },
                resource,
                after: ended.saturating_duration_since(since),
                slack: woke.unwrap_or(ended).saturating_duration_since(since),
            };
            let since_waking = ended.saturating_duration_since(woke.unwrap_or(ended));
            Some(SleepAnalysis { site: site.clone(), plan: holds.plan, slept: *slept, since_waking, wait })
        };
        holds.episodes.iter().filter_map(analyse).collect()
    }

    /// Whether it had to guess which of several requests the test was awaiting.
    pub fn has_guessed(&self, test: &str) -> bool {
        self.tests.get(test).and_then(|track| track.sleep_holds.as_ref()).is_some_and(|holds| holds.has_guessed)
    }

    /// The longest reported sleep that ended while something was held at `gate`.
    pub fn sleep_during(&self, gate: &Gate) -> Option<SleepSite> {
        let track = self.tests.get(&gate.test)?;
        let stall = track.stalls.iter().rfind(|stall| stall.wait.gate == *gate)?;
        let during =
            track.sleeps.iter().filter(|it| it.end > stall.since && stall.until.is_none_or(|end| it.end <= end));
        during.max_by_key(|sleep| sleep.site.length()).map(|sleep| sleep.site.clone())
    }

    /// The sleeps that the test went through.
    pub fn sleeps_of(&self, test: &str) -> impl Iterator<Item = &SleepSite> {
        self.tests.get(test).into_iter().flat_map(|track| &track.sleeps).map(|sleep| &sleep.site)
    }
}
