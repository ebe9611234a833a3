//! How a test that assumes it owns a topic came to fail.
//!
//! The wire shows what a consumer was sent and whether it came back for more, but not what the test did with it.
//! If that evidence fits two patterns, none is reported.

use cotenant_scenarios::heuristics::records::kept_coming_back;

use crate::report::Pattern;

/// What one test did on one topic.
#[derive(Clone, Copy, Debug)]
pub struct TopicEvidence {
    /// In the rehearsal, it waited for the topic to fall silent. `None` where its traffic cannot be told apart.
    pub drains: Option<bool>,
    /// The foreign records that it took after it had caught up, in the failure with the fewest.
    pub records_while_idle: u64,
    pub own_records: u64,
    /// A failure's message quoted a foreign record.
    pub quoted_foreign: bool,
}

impl TopicEvidence {
    pub fn pattern(self) -> Option<Pattern> {
        let kept_reading = kept_coming_back(self.records_while_idle);
        match (self.drains, self.quoted_foreign) {
            (Some(true), _) | (None, false) if kept_reading => Some(Pattern::NeverWentIdle),
            // Unless it once failed with no such record, it may be a drain that few records reached.
            (Some(true), _) if self.records_while_idle > 0 => None,
            // With several records of its own, it may have quoted a list that it had counted.
            (_, true) if self.own_records <= 1 => Some(Pattern::FirstRecordTaken),
            (_, false) if self.own_records > 1 => Some(Pattern::CountedEverything),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Pattern::{CountedEverything, FirstRecordTaken, NeverWentIdle};

    #[test]
    fn a_pattern_is_named_only_where_the_wire_tells() {
        for (drains, records_while_idle, own_records, quoted_foreign, pattern) in [
            (Some(true), 25, 1, false, Some(NeverWentIdle)),
            (Some(true), 25, 3, true, Some(NeverWentIdle)),
            (None, 25, 1, false, Some(NeverWentIdle)),
            (Some(false), 0, 1, true, Some(FirstRecordTaken)),
            // Its client was slow to close.
            (Some(false), 25, 1, true, Some(FirstRecordTaken)),
            (Some(false), 1, 3, false, Some(CountedEverything)),
            (Some(false), 25, 3, false, Some(CountedEverything)),
            // It drains, and on a busy machine few records reached it.
            (Some(true), 2, 1, true, None),
            // It only seemed to drain, since its client is slow to close.
            (Some(true), 0, 3, false, Some(CountedEverything)),
            // It took the first record, or expected just one.
            (Some(false), 0, 1, false, None),
            (Some(false), 0, 3, true, None),
            // It waited for something, and the rehearsal does not show that it was silence.
            (Some(false), 25, 1, false, None),
        ] {
            let evidence = TopicEvidence { drains, records_while_idle, own_records, quoted_foreign };
            assert_eq!(evidence.pattern(), pattern, "{evidence:?}");
        }
    }
}
