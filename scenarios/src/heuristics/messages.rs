//! Guesses from the words of a test's failure.

const REJECTIONS: [&str; 12] = [
    "not a valid",
    "invalid",
    "unknown",
    "no enum constant",
    "not among",
    "keyerror",
    "lookuperror",
    "unsupported",
    "unrecogni",
    "cannot parse",
    "could not parse",
    "should be '",
];

/// Whether the application seems to have refused a value, as opposed to an assertion having failed.
pub fn sounds_like_a_rejection(message: &str) -> bool {
    let lower = message.to_lowercase();
    REJECTIONS.iter().any(|words| lower.contains(words)) && !lower.contains("assert")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_assertion_is_no_rejection() {
        for (message, is_rejection) in [
            ("ValueError: 'qzkfwa' is not a valid Colour", true),
            ("No enum constant shop.Colour.qzkfwa", true),
            ("KeyError: 'qzkfwa'", true),
            ("AssertionError: unknown row 'qzkfwa'", false),
            ("got [qzkfwa], want []", false),
        ] {
            assert_eq!(sounds_like_a_rejection(message), is_rejection, "{message}");
        }
    }
}
