//! What a hooked test process says on the feed: one JSON object a line.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::{Deserialize, Serialize};

use super::TestResult;

/// The first line. The process then waits for one byte in reply.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub pid: i32,
    /// A Go test binary sends no more lines. It passes the pipe that its output will come from and
    /// the descriptor that the output is meant for.
    pub go: Option<super::go::Package>,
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
    /// It has its result, and only its teardown is left. It may have come to that a moment ago.
    Teardown {
        test: String,
        #[serde(default)]
        ago_ms: u32,
    },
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
}

pub fn connect(go: Option<super::go::Package>, descriptors: &[BorrowedFd<'_>]) -> io::Result<UnixStream> {
    let path = std::env::var_os(super::FEED_VARIABLE).ok_or(io::ErrorKind::NotFound)?;
    let mut stream = UnixStream::connect(path)?;
    let hello = serde_json::to_string(&Hello { pid: nix::unistd::getpid().as_raw(), go })? + "\n";
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    sendmsg(&stream, &[IoSlice::new(hello.as_bytes())], &mut ancillary, SendFlags::empty())?;
    stream.read_exact(&mut [0])?;
    Ok(stream)
}
