//! A failure rate, with its confidence interval.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    pub failures: usize,
    pub runs: usize,
    /// The true rate lies between these with 95% confidence.
    pub low: f64,
    pub high: f64,
}

impl Rate {
    /// Wilson's interval. With no failures, or only failures, the exact one-sided bound, which is about 3/N.
    pub fn of(failures: usize, runs: usize) -> Self {
        const Z: f64 = 1.96;
        let n = runs as f64;
        let share = failures as f64 / n;
        let centre = share + Z * Z / (2.0 * n);
        let spread = Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt();
        let (low, high) = match failures {
            0 => (0.0, 1.0 - 0.05f64.powf(1.0 / n)),
            _ if failures == runs => (0.05f64.powf(1.0 / n), 1.0),
            _ => ((centre - spread) / (1.0 + Z * Z / n), (centre + spread) / (1.0 + Z * Z / n)),
        };
        Self { failures, runs, low, high }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { failures, runs, low, high } = self;
        write!(f, "failed {failures} of {runs} runs (a rate of {:.0}% to {:.0}%)", low * 100.0, high * 100.0)
    }
}
