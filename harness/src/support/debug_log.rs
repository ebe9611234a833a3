//! `debug.log`: each decision, and the rule that made it.
//!
//! Any code can write to it with `tracing`. It should name tests, resources and rules, and never a row's or a
//! record's values, since people pass the file on. Passwords are masked here.

use std::collections::HashSet;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;

use super::error::Failure;
use super::secrets::Secrets;
use super::text::printable;

pub const LEVEL_VARIABLE: &str = "COTENANT_LOG";
/// The log's size is limited, because `serve` can run for weeks.
const MOST_BYTES: usize = 32 << 20;

/// `tracing` has one subscriber for a process, and the demo opens several logs in turn.
static OPEN_LOG: Mutex<Option<Log<File>>> = Mutex::new(None);

struct Log<W> {
    file: W,
    secrets: Secrets,
    started: Instant,
    /// Hashes of this run's lines, to leave out repeats: the same decision can be made for every statement.
    written: HashSet<u64>,
    room: usize,
}

/// From now on, decisions go to a new file at `path`.
pub fn open(path: &Path, level: Option<&str>, secrets: &Secrets) -> Result<(), Failure> {
    let level: LevelFilter = level.unwrap_or("debug").parse().map_err(|_| {
        Failure::Usage(format!("{LEVEL_VARIABLE} must be one of off, error, warn, info, debug and trace"))
    })?;
    let _ = std::fs::remove_file(path);
    if level == LevelFilter::OFF {
        return Ok(());
    }
    let file =
        super::files::create_private(path).map_err(Failure::blocked(format!("cannot write {}", path.display())))?;
    *OPEN_LOG.lock() = Some(Log::new(file, secrets));
    let lines = tracing_subscriber::fmt().with_max_level(level).without_time().with_target(false);
    // It fails only if an earlier call has done the same.
    let _ = tracing::subscriber::set_global_default(lines.with_writer(|| Line).finish());
    Ok(())
}

/// Starts a run's part of the log. Its decisions are logged even if an earlier run made them too.
pub fn start_run(number: usize, label: &str) {
    if let Some(log) = &mut *OPEN_LOG.lock() {
        log.written.clear();
    }
    tracing::info!(number, label, "a run starts");
}

/// The writer for `tracing`, which gives it one whole event at a time.
struct Line;

impl Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if let Some(log) = &mut *OPEN_LOG.lock() {
            log.add(&String::from_utf8_lossy(event));
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<W: Write> Log<W> {
    fn new(file: W, secrets: &Secrets) -> Self {
        Self { file, secrets: secrets.clone(), started: Instant::now(), written: HashSet::new(), room: MOST_BYTES }
    }

    fn add(&mut self, event: &str) {
        if self.room == 0 || !self.written.insert(self.written.hasher().hash_one(event)) {
            return;
        }
        let seconds = self.started.elapsed().as_secs_f64();
        let mut line = format!("{seconds:8.3} {}\n", printable(&self.secrets.mask(event.trim_end())));
        self.room = self.room.saturating_sub(line.len());
        if self.room == 0 {
            line.push_str("The log is full, and the rest is left out.\n");
        }
        // A full disk must not fail the check.
        let _ = self.file.write_all(line.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(log: &Log<Vec<u8>>) -> Vec<&str> {
        let lines = str::from_utf8(&log.file).unwrap().lines();
        lines.map(|line| line.trim_start_matches(|c: char| " .".contains(c) || c.is_ascii_digit())).collect()
    }

    #[test]
    fn a_password_that_is_learned_later_is_masked_and_a_repeat_is_left_out() {
        let mut secrets = Secrets::default();
        let mut log = Log::new(vec![], &secrets);
        secrets.add("hunter2", &[]);
        ["login hunter2\n", "spared\n", "spared\n"].into_iter().for_each(|event| log.add(event));
        assert_eq!(lines(&log), ["login ***", "spared"]);
    }

    #[test]
    fn a_full_log_says_so() {
        let mut log = Log { room: 20, ..Log::new(vec![], &Secrets::default()) };
        ["first", "second", "third"].into_iter().for_each(|event| log.add(event));
        assert_eq!(lines(&log), ["first", "second", "The log is full, and the rest is left out."]);
    }
}
