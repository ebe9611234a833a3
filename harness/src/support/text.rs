//! Small helpers for text that people read.

use std::io::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// Starts each line of another program's output.
pub const QUOTED: &str = "  | ";

/// Writes to standard output. It is not an error if the reader has gone away.
pub fn show(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// "1 row", "2 rows".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Makes text safe for a terminal or a CI log: it cannot start a line, move the cursor or reorder
/// what is around it.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{fffe}' | '\u{ffff}' | '\u{2066}'..='\u{2069}')
    };
    let escaped: String =
        text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect();
    // The older form of a CI command counts anywhere in a line.
    escaped.replace("##[", "##\\[").replace("##vso[", "##vso\\[")
}

/// For cotenant's own messages, which may have several lines.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// The end of another program's output, set off so that no line of it reads as a CI command.
pub fn last_lines(output: &str, count: usize) -> String {
    let output = console::strip_ansi_codes(output);
    let lines: Vec<_> = output.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(count)..]
        .iter()
        .map(|line| format!("{QUOTED}{}", line.replace('\t', "  ")))
        .collect::<Vec<_>>()
        .join("\n")
}

/// What a command is called where it counts as a test.
pub fn command_line(command: &[String]) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "'\"$;&|<>*".contains(c));
    command
        .iter()
        .map(|word| if is_plain(word) { word.into() } else { shlex::try_quote(word).unwrap_or_default() })
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn percent_encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

pub fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n::error é\u{202e}"), r"a\u{1b}[2J\n::error é\u{202e}");
    }
}
