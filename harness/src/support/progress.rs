//! What is going on, on standard error: a live line on a terminal, and plain lines elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::mpsc;
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use super::text::printable;

const LABEL_WIDTH: usize = 12;
const FIRST_REMINDER: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub fn line(label: &str, text: &str) {
    tracing::info!("{label}: {text}");
    let _ = writeln!(
        std::io::stderr(),
        "{} {}",
        style(format!("{label:>LABEL_WIDTH$}")).bold().for_stderr(),
        printable(text)
    );
}

/// Something that takes a while. On a terminal it has a live line, which goes when it is dropped. Elsewhere it says what
/// it is doing now and then, since a silent job looks stuck, and some CI systems end it.
pub struct Step {
    bar: ProgressBar,
    /// Dropping it ends the thread that writes those lines.
    _reminding: Option<mpsc::Sender<()>>,
}

impl Step {
    /// `is_alone` says that nothing else will write to the terminal meanwhile.
    pub fn start(label: &str, text: &str, is_alone: bool) -> Self {
        let is_live = is_alone && std::io::stderr().is_terminal() && std::env::var_os("CI").is_none();
        let look = ProgressStyle::with_template("{prefix:>12.bold} {spinner} {elapsed:.dim} {wide_msg}").ok();
        let bar = match look.filter(|_| is_live) {
            Some(look) => ProgressBar::new_spinner().with_style(look),
            None => ProgressBar::hidden(),
        };
        let bar = bar.with_prefix(label.to_string()).with_message(printable(text));
        if is_live {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { _reminding: (!is_live).then(|| remind_of(bar.clone())), bar }
    }

    pub fn update(&self, text: &str) {
        self.bar.set_message(printable(text));
    }
}

/// The pauses grow, so that a long run does not fill the log.
fn remind_of(bar: ProgressBar) -> mpsc::Sender<()> {
    let (sender, ended) = mpsc::channel();
    std::thread::spawn(move || {
        let mut pause = FIRST_REMINDER;
        while ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
            line(
                &bar.prefix(),
                format!("{} s so far: {}", bar.elapsed().as_secs(), bar.message()).trim_end_matches([':', ' ']),
            );
            pause = (pause * 2).min(LONGEST_SILENCE);
        }
    });
    sender
}

impl Drop for Step {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
