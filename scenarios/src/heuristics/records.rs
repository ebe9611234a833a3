//! Guesses from what a Kafka consumer was sent, and what it went on to ask for.

use std::time::Duration;

/// Whether a consumer was waiting for the topic to go quiet, given how long its test went on after the last record. A
/// test that only waits for its own record ends sooner.
pub fn waited_for_silence(after_last_record: Duration) -> bool {
    after_last_record >= Duration::from_millis(450)
}

/// Whether a consumer kept fetching, given how many records were added only because it had caught up. A few prove
/// nothing, since a client that prefetches takes some before it is closed.
pub fn kept_coming_back(records_while_idle: u64) -> bool {
    records_while_idle >= 5
}

/// Whether finding these bytes somewhere shows that they were copied. A shorter value could turn up by chance.
pub fn is_unmistakable(identity: &[u8]) -> bool {
    identity.len() >= if identity.is_ascii() { SHORTEST_UNMISTAKABLE_TEXT } else { 5 }
}

pub const SHORTEST_UNMISTAKABLE_TEXT: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_waits_longer_than_a_close_takes() {
        let waits = [0, 449, 450, 5000].map(|ms| waited_for_silence(Duration::from_millis(ms)));
        assert_eq!(waits, [false, false, true, true]);
    }

    #[test]
    fn fetching_ahead_is_not_coming_back() {
        assert_eq!([0, 4, 5, 30].map(kept_coming_back), [false, false, true, true]);
    }

    #[test]
    fn a_short_identity_proves_nothing() {
        let cases: [(&[u8], bool); 4] =
            [(b"3fa9c2d", false), (b"3fa9c2d1", true), (b"\xff\x01\x02\x03", false), (b"\xff\x01\x02\x03\x04", true)];
        for (identity, is_proof) in cases {
            assert_eq!(is_unmistakable(identity), is_proof, "{identity:?}");
        }
    }
}
