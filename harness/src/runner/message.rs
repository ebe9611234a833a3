//! What a hooked test process sends to cotenant: one JSON object on each line.

use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

#[cfg(doc)]
use cotenant_scenarios::SleepEvent;
use cotenant_scenarios::{Site, SleepSite};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::{Deserialize, Serialize};

use super::{Fixture, TestResult};

/// The first line.
#[derive(Default, Serialize, Deserialize)]
pub struct Hello {
    pub pid: i32,
    /// If set, the process sends no more lines, and cotenant reads its output instead. The process passes two
    /// descriptors: the pipe that the output comes from, and where the output should go.
    pub dialect: Option<Dialect>,
    #[serde(default)]
    pub reports_sleeps: bool,
    /// It runs no test itself, and what it starts beside its workers serves them all, as a web server does.
    #[serde(default)]
    pub serves_all: bool,
    /// It sends [`Message::Body`] when a test's set-up is over.
    #[serde(default)]
    pub marks_bodies: bool,
    /// It reads a number on each line, and answers each with a [`Message::Site`].
    #[serde(default)]
    pub tells_sites: bool,
    /// It can run the selected tests in the order in which they are listed.
    #[serde(default)]
    pub takes_order: bool,
    /// A file of tests that cannot be loaded is reported as a test that failed.
    #[serde(default)]
    pub reports_broken_files: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Dialect {
    Go(Package),
    Libtest(Binary),
}

/// A Go package.
#[derive(Default, Serialize, Deserialize)]
pub struct Package {
    /// Relative to the root, and empty for the root itself.
    pub directory: String,
    /// The value of the `-test.v` flag that `go test` passed.
    pub verbosity: Option<String>,
}

/// A test binary, as the prefix of its tests' names: the package, and the target unless that is the package's library.
#[derive(Serialize, Deserialize)]
pub struct Binary(pub String);

/// Reads the output of a test binary that cannot be made to send messages.
pub trait Transcript: Send {
    /// Reads one line, and appends to `shown` the output that the test runner or the user expects in its place.
    fn line(&mut self, line: &[u8], shown: &mut Vec<u8>) -> Option<Message>;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    Start {
        test: String,
        parent: Option<String>,
    },
    /// Its set-up is over.
    Body {
        test: String,
    },
    /// Its set-up begins or ends, in a runner that does not mark bodies.
    Setup {
        test: String,
        is_under_way: bool,
    },
    /// It has its result, and only its teardown is left. The result came `ago_ms` earlier.
    Teardown {
        test: String,
        #[serde(default)]
        ago_ms: u32,
    },
    /// It has failed, and has yet to finish.
    Failure {
        test: String,
        result: TestResult,
        /// It may only have logged something.
        #[serde(default)]
        is_guess: bool,
    },
    /// A fixture's set-up or teardown begins. With `None`, the innermost one ends.
    Fixture {
        test: String,
        fixture: Option<Fixture>,
    },
    /// Where the process is, in answer to the question with this number.
    Site {
        id: u64,
        site: Site,
    },
    /// Where the process is as it sends something. A hook that cannot be asked says so each time.
    Sending(Site),
    /// These functions of the project, each as its file and its name, are on the stack as it sends something.
    Ran {
        functions: Vec<(String, String)>,
    },
    /// The running test has set a timer that is too short to be reported as a sleep.
    Tick {},
    Pause {
        test: String,
    },
    Resume {
        test: String,
    },
    Finish {
        test: String,
        result: TestResult,
    },
    /// A sleep of the running test begins, or with no `site`, ends. See [`SleepEvent`].
    Sleep {
        id: u64,
        site: Option<SleepSite>,
        is_own: bool,
        /// The kernel's id of the test's thread, from a runtime whose other threads compile code meanwhile.
        thread: Option<i32>,
    },
}

impl Message {
    /// The names of tests that it holds.
    pub fn names(&mut self) -> impl Iterator<Item = &mut String> {
        let (test, parent) = match self {
            Self::Start { test, parent } => (Some(test), parent.as_mut()),
            Self::Sleep { .. } | Self::Site { .. } | Self::Sending(_) | Self::Ran { .. } | Self::Tick {} => {
                (None, None)
            }
            Self::Body { test }
            | Self::Setup { test, .. }
            | Self::Teardown { test, .. }
            | Self::Failure { test, .. }
            | Self::Fixture { test, .. }
            | Self::Pause { test }
            | Self::Resume { test }
            | Self::Finish { test, .. } => (Some(test), None),
        };
        parent.into_iter().chain(test)
    }

    pub fn send(&self, events: &mut UnixStream) -> io::Result<()> {
        events.write_all((serde_json::to_string(self)? + "\n").as_bytes())
    }
}

pub fn connect(dialect: Option<Dialect>, descriptors: &[BorrowedFd<'_>]) -> io::Result<UnixStream> {
    let path = std::env::var_os(super::EVENTS_VARIABLE).ok_or(io::ErrorKind::NotFound)?;
    let stream = UnixStream::connect(path)?;
    let reports_sleeps = matches!(dialect, Some(Dialect::Go(_))) && super::go_overlay::reports_sleeps();
    let hello = serde_json::to_string(&Hello {
        pid: nix::unistd::getpid().as_raw(),
        dialect,
        reports_sleeps,
        ..Hello::default()
    })? + "\n";
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    sendmsg(&stream, &[IoSlice::new(hello.as_bytes())], &mut ancillary, SendFlags::empty())?;
    Ok(stream)
}
