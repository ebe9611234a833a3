//! A temporary directory and a process that are cleared away however cotenant ends, `kill -9`
//! included. A small shell waits for the end of a pipe that only cotenant holds.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::error::Failure;

/// The last line read names the process, or the group if negative.
const SCRIPT: &str = r#"
while read -r line; do target=$line; done
if [ -n "$target" ] && kill -s "$1" -- "$target"; then
  tries=0
  while kill -s 0 -- "$target" && [ $((tries += 1)) -lt 50 ]; do sleep 0.1; done
fi
rm -rf -- "$2"
"#;
/// A Unix socket's whole path must fit in about 100 bytes.
const LONGEST_PARENT: usize = 50;

const PREFIX: &str = "cotenant-";
/// A file in each scratch directory, so that no other directory is ever mistaken for one.
const MARKER: &str = ".cotenant-temporary";

pub fn is_temporary(directory: &Path) -> bool {
    directory.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
        && directory.join(MARKER).exists()
}

pub struct ScratchDir {
    directory: PathBuf,
    shell: Child,
}

impl ScratchDir {
    /// `signal` is what the watched process is sent, without its `SIG`.
    pub fn start(signal: &str) -> Result<Self, Failure> {
        let parent = Some(std::env::temp_dir()).filter(|parent| parent.as_os_str().len() <= LONGEST_PARENT);
        Self::start_in(parent.as_deref().unwrap_or(Path::new("/tmp")), signal)
    }

    pub fn start_in(parent: &Path, signal: &str) -> Result<Self, Failure> {
        use std::os::unix::fs::PermissionsExt;
        let directory =
            tempfile::Builder::new().prefix(PREFIX).permissions(PermissionsExt::from_mode(0o700)).tempdir_in(parent);
        let directory =
            directory.map_err(Failure::blocked(format!("cannot create a directory in {}", parent.display())))?;
        let _ = std::fs::write(directory.path().join(MARKER), "");
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", SCRIPT, "cotenant-watchdog", signal])
            .arg(directory.path())
            .env("PATH", "/usr/bin:/bin")
            .env_remove("target");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let shell = shell.spawn().map_err(Failure::blocked("cannot start /bin/sh"))?;
        Ok(Self { directory: directory.keep(), shell })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Sets what to signal when cotenant ends: a process id, a negated group id, or `None` once that has ended.
    pub fn watch(&self, target: Option<i32>) {
        if let Some(mut pipe) = self.shell.stdin.as_ref() {
            let _ = pipe.write_all(format!("{}\n", target.map(|id| id.to_string()).unwrap_or_default()).as_bytes());
        }
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.shell.wait();
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}
