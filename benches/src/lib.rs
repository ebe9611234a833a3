//! What the benchmarks share: the peers, and how figures are summed up.

pub mod peers;

use std::fmt;

/// Whether the command line names `what`, or names nothing.
pub fn is_wanted(what: &str) -> bool {
    let mut names = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
    names.peek().is_none() || names.any(|name| what.contains(&name))
}

/// A number from the environment, for a shorter or longer measurement.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The number that follows the last `label`.
#[track_caller]
pub fn number_after(label: &str, text: &str) -> f64 {
    let (_, rest) = text.rsplit_once(label).unwrap_or_else(|| panic!("no `{label}` in:\n{text}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// Shown as its median, lowest and highest.
#[derive(Default)]
pub struct Sample(Vec<f64>);

impl Sample {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => Ok(()),
            all => write!(f, "{:.2} ({:.2}–{:.2})", self.median(), all[0], all[all.len() - 1]),
        }
    }
}
