//! A throwaway server process with a directory of its own. Dropping it removes both.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::error::Failure;
use crate::support::scratch_dir::ScratchDir;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(10);
const LOG: &str = "server.log";

pub struct Daemon {
    child: Option<Child>,
    /// The signal that stops it, which must end the server and all its children at once.
    stop: Signal,
    scratch_dir: ScratchDir,
}

impl Daemon {
    pub fn new(parent: &Path, stop: Signal) -> Result<Self, Failure> {
        Ok(Self {
            child: None,
            stop,
            scratch_dir: ScratchDir::start_in(parent, stop.as_str().trim_start_matches("SIG"))?,
        })
    }

    pub fn directory(&self) -> &Path {
        self.scratch_dir.directory()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.directory().join(LOG)).unwrap_or_default()).into()
    }

    /// Runs a set-up step to its end.
    pub async fn run(&mut self, command: &mut Command) -> Result<(), Failure> {
        let succeeded = self.launch(command, async || false).await? == Some(true);
        if succeeded { Ok(()) } else { Err(self.failure(command)) }
    }

    /// Starts the server, and waits until `is_ready` says that it is.
    pub async fn serve(&mut self, command: &mut Command, is_ready: impl AsyncFn() -> bool) -> Result<(), Failure> {
        if self.launch(command, is_ready).await?.is_none() { Ok(()) } else { Err(self.failure(command)) }
    }

    /// Returns `None` if the process became ready, or else whether it ended well.
    async fn launch(
        &mut self,
        command: &mut Command,
        is_ready: impl AsyncFn() -> bool,
    ) -> Result<Option<bool>, Failure> {
        self.halt();
        let log = File::create(self.directory().join(LOG)).and_then(|log| Ok((log.try_clone()?, log)));
        let (output, errors) = log.map_err(Failure::blocked("cannot write a server's log"))?;
        // In a group of its own, it outlives Ctrl-C until cotenant has finished with it.
        command.current_dir(self.directory()).stdin(Stdio::null()).stdout(output).stderr(errors).process_group(0);
        let child =
            command.spawn().map_err(Failure::blocked(format!("cannot start {}", command.get_program().display())))?;
        self.scratch_dir.watch(i32::try_from(child.id()).ok());
        let child = self.child.insert(child);
        let started = Instant::now();
        while started.elapsed() < START_TIMEOUT {
            if let Ok(Some(status)) = child.try_wait() {
                return Ok(Some(status.success()));
            }
            if is_ready().await {
                return Ok(None);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(Some(false))
    }

    fn failure(&self, command: &Command) -> Failure {
        Failure::Blocked(format!(
            "{} did not come up:\n{}",
            command.get_program().display(),
            crate::support::text::last_lines(&self.log(), 8)
        ))
    }

    fn halt(&mut self) {
        if let Some(mut child) = self.child.take()
            && let (Ok(None), Ok(id)) = (child.try_wait(), i32::try_from(child.id()))
        {
            let _ = kill(Pid::from_raw(id), self.stop);
            let _ = child.wait();
        }
        self.scratch_dir.watch(None);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.halt();
    }
}

/// A port that was free a moment ago.
pub fn free_port() -> Result<u16, Failure> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    Ok(listener.map_err(Failure::blocked("cannot find a free port"))?.port())
}
