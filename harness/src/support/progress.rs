//! What is going on, on standard error: a live line on a terminal, and plain lines elsewhere.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use super::text::printable;

const LABEL_WIDTH: usize = 12;

pub fn line(label: &str, text: &str) {
    tracing::info!("{label}: {text}");
    let _ = writeln!(
        std::io::stderr(),
        "{} {}",
        style(format!("{label:>LABEL_WIDTH$}")).bold().for_stderr(),
        printable(text)
    );
}

/// Something that takes a while. Its live line goes when it is dropped.
pub struct Step(Option<ProgressBar>);

impl Step {
    /// `is_alone` says that nothing else will write to the terminal meanwhile.
    pub fn start(label: &str, text: &str, is_alone: bool) -> Self {
        let is_live = is_alone && std::io::stderr().is_terminal() && std::env::var_os("CI").is_none();
        let look = if is_live {
            ProgressStyle::with_template("{prefix:>12.bold} {spinner} {elapsed:.dim} {wide_msg}").ok()
        } else {
            None
        };
        Self(look.map(|look| {
            let bar = ProgressBar::new_spinner()
                .with_style(look)
                .with_prefix(label.to_string())
                .with_message(printable(text));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        }))
    }

    pub fn is_live(&self) -> bool {
        self.0.is_some()
    }

    pub fn update(&self, text: impl FnOnce() -> String) {
        if let Some(bar) = &self.0 {
            bar.set_message(printable(&text()));
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if let Some(bar) = &self.0 {
            bar.finish_and_clear();
        }
    }
}
