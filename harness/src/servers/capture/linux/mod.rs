//! The processes of a capture.
//!
//! A supervisor answers each connect() of the command, which would fail without it. So the supervisor leaves the
//! command's process group, and lives until the last daemon that the command started has gone. It adopts orphans,
//! because Yama lets only an ancestor take a process's socket. Its parent stays in the group as a stand-in, and exits
//! with the command's status.

mod divert;
mod seccomp;

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, exit};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpgrp, setpgid};

use super::Diversions;
use crate::support::error::Exit;
use seccomp::Filter;

pub fn exec(routes: Diversions, command: &mut Command) -> io::Result<Infallible> {
    let (mut ending, report) = io::pipe()?;
    if seccomp::fork()? {
        drop(ending);
        return supervise(routes, command, report);
    }
    drop(report);
    // Signals to the group are meant for the command, so the stand-in blocks them.
    SigSet::all().thread_block()?;
    let mut code = [Exit::Blocked.code()];
    let _ = ending.read(&mut code);
    exit(code[0].into())
}

fn supervise(routes: Diversions, command: &mut Command, mut report: PipeWriter) -> io::Result<Infallible> {
    command.process_group(getpgrp().as_raw());
    nix::sys::prctl::set_child_subreaper(true)?;
    // A filter binds the thread that installs it, and what that thread starts.
    let start = || Ok::<_, io::Error>((Filter::install()?, command.spawn()?.id()));
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    let (filter, child) =
        std::thread::scope(|scope| scope.spawn(start).join()).map_err(|_| io::Error::other("it crashed"))??;
    std::thread::spawn(move || divert::serve(&filter, &routes));
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    [dup2_stdin, dup2_stdout, dup2_stderr].iter().try_for_each(|replace| replace(&nothing))?;
    loop {
        let (pid, code) = match wait() {
            Ok(WaitStatus::Exited(pid, code)) => (pid, code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, Exit::Signal(signal as u8).code()),
            Err(Errno::ECHILD) => exit(0),
            _ => continue,
        };
        if pid.as_raw() as u32 == child {
            let _ = report.write_all(&[code]);
        }
    }
}
