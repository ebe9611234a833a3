//! A command in a process group of its own, with its output masked and logged.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::environment::Environment;
use super::error::Failure;
use super::scratch_dir::ScratchDir;
use super::secrets::Secrets;

/// How long a command that was told to stop gets for its teardown.
const GRACE: Duration = Duration::from_secs(3);
/// A daemon that has left the group may hold the pipes open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
const TAIL: usize = 8 << 10;

pub struct Launch<'a> {
    pub command: &'a [String],
    pub environment: &'a Environment,
    pub log: &'a Path,
    /// Also show the output as it comes.
    pub live: bool,
    pub secrets: &'a Secrets,
    pub scratch_dir: &'a ScratchDir,
}

pub struct Process<'a> {
    child: Child,
    group: Pid,
    scratch_dir: &'a ScratchDir,
    pumps: JoinSet<()>,
    log: Arc<Mutex<Log>>,
}

struct Log {
    file: File,
    tail: Vec<u8>,
    error: Option<io::Error>,
    /// Pumps that are waiting for a slow reader of the live output.
    showing: u8,
}

impl<'a> Launch<'a> {
    pub fn start(self) -> Result<Process<'a>, Failure> {
        let (program, arguments) =
            self.command.split_first().ok_or_else(|| Failure::Usage("no command was given".into()))?;
        let file = super::files::create_private(self.log)
            .map_err(Failure::blocked(format!("cannot write {}", self.log.display())))?;
        // Outside the foreground group, reading the terminal would stop the command.
        let stdin = if self.live && !io::stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(self.environment.iter())
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child =
            command.process_group(0).spawn().map_err(Failure::blocked(format!("cannot start `{program}`")))?;
        let id = child
            .id()
            .and_then(|id| i32::try_from(id).ok())
            .ok_or_else(|| Failure::Internal("a new process has no id".into()))?;
        self.scratch_dir.watch(Some(-id));

        let log = Arc::new(Mutex::new(Log { file, tail: vec![], error: None, showing: 0 }));
        let mut pumps = JoinSet::new();
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            pumps.spawn(pump(stdout, self.live.then(tokio::io::stdout), log.clone(), self.secrets.clone()));
            pumps.spawn(pump(stderr, self.live.then(tokio::io::stderr), log.clone(), self.secrets.clone()));
        }
        Ok(Process { child, group: Pid::from_raw(id), scratch_dir: self.scratch_dir, pumps, log })
    }
}

impl Process<'_> {
    pub fn id(&self) -> i32 {
        self.group.as_raw()
    }

    pub async fn exited(&mut self) -> Result<ExitStatus, Failure> {
        self.child.wait().await.map_err(Failure::blocked("cannot wait for the command"))
    }

    /// Signals the whole group, and waits a little for the command to end.
    pub async fn stop(&mut self, signal: Signal) {
        let _ = killpg(self.group, signal);
        let _ = timeout(GRACE, self.child.wait()).await;
    }

    /// Kills whatever is left in the group, and returns the end of the output.
    pub async fn finish(mut self) -> Result<String, Failure> {
        let _ = killpg(self.group, Signal::SIGKILL);
        let _ = self.child.wait().await;
        self.scratch_dir.watch(None);
        loop {
            match timeout(LAST_OUTPUT, self.pumps.join_next()).await {
                Ok(None) => break,
                Err(_) if self.log.lock().showing == 0 => break,
                _ => {}
            }
        }
        let mut log = self.log.lock();
        match log.error.take() {
            Some(error) => Err(Failure::Blocked(format!("cannot write the command's log: {error}"))),
            None => Ok(String::from_utf8_lossy(&log.tail).into()),
        }
    }
}

async fn pump(
    mut source: impl AsyncRead + Unpin,
    mut live: Option<impl AsyncWrite + Unpin>,
    log: Arc<Mutex<Log>>,
    secrets: Secrets,
) {
    let mut pending = vec![];
    let mut open = true;
    while open {
        pending.reserve(TAIL);
        open = source.read_buf(&mut pending).await.is_ok_and(|count| count > 0);
        let output = if open { secrets.mask_stream(&mut pending) } else { std::mem::take(&mut pending) };
        log.lock().append(&output);
        if let Some(live) = &mut live {
            log.lock().showing += 1;
            // A reader that has gone, as `head` does, is no reason to disturb the tests.
            let _ = live.write_all(&output).await;
            let _ = live.flush().await;
            log.lock().showing -= 1;
        }
    }
}

impl Log {
    fn append(&mut self, output: &[u8]) {
        if let Err(error) = self.file.write_all(output) {
            self.error = Some(error);
        }
        self.tail.extend(output);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }
}
