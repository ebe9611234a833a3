//! What counts as evidence about the application's races.

/// How far a number is moved ahead of the read, for each rival in turn. They are small, so that the application takes
/// its usual path, and uneven, so that a value which follows them is not doing so by chance.
pub const NUDGES: [f64; 3] = [1.0, 3.0, 7.0];
/// What the rival then adds, between the read and the write.
pub const RIVALS_ADDITION: f64 = 10.0;
/// A sum that is rounded to cents is off by this much.
const ROUNDING: f64 = 0.011;

/// Whether a written number stayed where it was, although the one that was read had moved.
pub fn has_not_moved(distance: f64) -> bool {
    distance.abs() < ROUNDING
}

/// Whether the written number followed the read one in the same proportion, both times.
pub fn follows_alike(per_unit: f64, other: f64) -> bool {
    // Jitter in a measured number would shrink as the nudge grows.
    (per_unit - other).abs() < (2.0 * ROUNDING).min(per_unit.abs() / 2.0)
}

/// Whether a test failed over the violation itself. One that the application has caught shows in other words, if at all.
pub fn shows_violation(message: &str, signs: &[String]) -> bool {
    let general = ["23505", "unique constraint", "UniqueConstraint", "UniqueViolation", "Internal Server Error"]
        .map(String::from);
    message.lines().any(shows_a_server_error)
        || general.iter().chain(signs).any(|sign| message.to_lowercase().contains(&sign.to_lowercase()))
}

/// Whether 500 stands beside a sign that it is a status, and no amount. The number of a line of source follows a colon.
fn shows_a_server_error(line: &str) -> bool {
    let words = Vec::from_iter(line.split(|c: char| !c.is_alphanumeric() && !".:-_".contains(c)));
    let is_sign = |word: &&str| ["200", "201", "202", "204"].contains(word) || word.to_lowercase().contains("status");
    words.contains(&"500") && words.iter().any(is_sign)
}

/// Whether a column may hold a record's offset. A copy of a record has another, so an application that knows records by
/// their offsets is not judged.
pub fn may_hold_an_offset(column: &str) -> bool {
    column.to_lowercase().contains("offset")
}

/// Whether two texts differ only in one number, which has gone up by one, as the offsets of a record and its copy do.
pub fn is_next_position(earlier: &str, later: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let numbers = |text: &str| Vec::from_iter(text.split(|c| !is_digit(c)).filter_map(|it| it.parse::<i64>().ok()));
    let steps = numbers(earlier).into_iter().zip(numbers(later)).map(|(earlier, later)| later - earlier);
    earlier.replace(is_digit, "") == later.replace(is_digit, "") && steps.filter(|step| *step != 0).eq([1])
}

/// Whether a number may be a time, which differs on each handling and is no sum.
pub fn may_be_a_time(number: f64) -> bool {
    number.abs() > 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_violations_own_words_show_it() {
        let signs = ["users_email_key".to_string()];
        for (message, is_shown) in [
            ("ERROR: doppelter Schlüsselwert verletzt Unique-Constraint »users_email_key«", true),
            ("Unique constraint failed on the fields: (`email`)", true),
            ("assert 500 == 200 where 500 = <Response [500 Internal Server Error]>.status_code", true),
            ("AssertionError: expected 500 to be 201", true),
            ("SequelizeUniqueConstraintError: Validation error", true),
            ("users_test.go:500: expected 409 to be 201 within 1500 ms", false),
            ("assert 0 == 500", false),
            ("EmailTaken: that address is in use", false),
            ("current transaction is aborted (SQLSTATE 25P02)", false),
        ] {
            assert_eq!(shows_violation(message, &signs), is_shown, "{message}");
        }
    }

    #[test]
    fn rounding_is_neither_movement_nor_a_change_of_proportion() {
        assert_eq!([0.0, 0.01, 0.5].map(has_not_moved), [true, true, false]);
        assert_eq!([1.05, 1.0533, 1.2].map(|other| follows_alike(1.05, other)), [true, true, false]);
        assert!(!follows_alike(0.02, 0.007));
    }

    #[test]
    fn a_position_goes_up_by_one_and_keeps_the_rest() {
        for (earlier, later, is_next) in
            [("17", "18", true), ("orders:0:99", "orders:0:100", true), ("a1-5", "b1-6", false), ("5", "5", false)]
        {
            assert_eq!(is_next_position(earlier, later), is_next, "{later}");
        }
    }
}
