//! Guesses from how often a suite does something on Postgres.

/// Whether the `nth` read of one shape, with no insert in between, still gets a foreign row. A loop that pages or
/// drains until it finds nothing is correct, and must be able to end.
pub fn read_gets_a_row(nth: u32) -> bool {
    nth <= 8
}

/// The same for inserts with no read in between, so that a bulk set-up is not doubled.
pub fn insert_gets_a_row(nth: u32) -> bool {
    nth <= 3
}

/// Whether this many connections that were never closed are a leak. One that lasts for the whole run harms nothing.
pub fn is_a_connection_leak(never_closed: u64) -> bool {
    never_closed >= 2
}

/// Whether a connection was forgotten, having outlasted its only test by this many others. The very next test may
/// overlap with its teardown.
pub fn was_forgotten(later_tests: u64) -> bool {
    later_tests >= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streak_ends() {
        assert_eq!([1, 8, 9].map(read_gets_a_row), [true, true, false]);
        assert_eq!([1, 3, 4].map(insert_gets_a_row), [true, true, false]);
    }

    #[test]
    fn one_of_a_kind_is_no_leak() {
        assert_eq!([0, 1, 2].map(is_a_connection_leak), [false, false, true]);
        assert_eq!([0, 1, 2].map(was_forgotten), [false, false, true]);
    }
}
