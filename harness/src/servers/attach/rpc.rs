//! The conversation between `serve` and an attached check: MessagePack on an upgraded HTTP connection.
//!
//! The check sends a [`PassSpec`] for each pass. Until that ends it only answers, so `serve` can ask which test
//! is running in the middle of handling a statement.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use cotenant_proxy::Peer;
use cotenant_scenarios::{Progress, RunLog, RunSpec, TestTracker, Tests, UsageReport};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::servers::isolation::fingerprint::Scopes;
use crate::servers::{Models, Topology};

/// It includes the version, because the messages change from release to release.
pub const PROTOCOL: &str = concat!("cotenant/", env!("CARGO_PKG_VERSION"), "+8");
const LONGEST_MESSAGE: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub age: Duration,
    pub topology: Topology,
}

/// What the check says between passes.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A [`PassSpec`] follows.
    Pass,
    /// The answer is the fingerprints, or why there are none.
    Fingerprints(Scopes),
}

pub type PassSpec = (RunSpec, Models);

/// What `serve` says during a pass.
#[derive(Serialize, Deserialize)]
pub enum ServeMessage {
    Begun,
    Refused {
        reason: String,
        is_usage: bool,
    },
    Tests(Peer),
    Progress(String),
    IsRunning(String),
    Stranger(Peer),
    /// Tells for how long clients have been held, and asks whether the command has ended.
    IsOver(Duration),
    /// An [`Ending`] follows.
    Ended,
}

pub type Ending = (RunLog, Result<(Models, UsageReport), String>);

pub struct Channel(BufReader<TcpStream>);

impl Channel {
    pub fn new(stream: BufReader<TcpStream>) -> io::Result<Self> {
        stream.get_ref().set_nonblocking(false)?;
        stream.get_ref().set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(stream.get_ref(), true)?;
        Ok(Self(stream))
    }

    pub fn wait_at_most(&self, limit: Option<Duration>) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(limit).and(self.0.get_ref().set_write_timeout(limit))
    }

    pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
        rmp_serde::to_vec_named(message).map_err(io::Error::other)
    }

    pub fn send_encoded(&mut self, message: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(message)
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_encoded(&Self::encode(message)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        rmp_serde::from_read((&mut self.0).take(LONGEST_MESSAGE)).map_err(io::Error::other)
    }
}

/// The attached check, as `serve` sees it. After one failure it is taken to have gone.
pub struct RemoteTracker(pub Mutex<Option<Channel>>);

impl RemoteTracker {
    pub fn ask<T: DeserializeOwned>(&self, message: &ServeMessage) -> Option<T> {
        let mut channel = self.0.lock();
        let answer = channel.as_mut().and_then(|channel| channel.send(message).and_then(|()| channel.receive()).ok());
        if answer.is_none() {
            *channel = None;
        }
        answer
    }
}

impl TestTracker for RemoteTracker {
    fn tests(&self, peer: &Peer) -> Tests {
        self.ask(&ServeMessage::Tests(*peer)).unwrap_or_default()
    }

    fn progress(&self, test: &str) -> Progress {
        self.ask(&ServeMessage::Progress(test.into())).unwrap_or_default()
    }

    fn is_running(&self, test: &str) -> bool {
        self.ask(&ServeMessage::IsRunning(test.into())).unwrap_or_default()
    }

    fn stranger(&self, peer: &Peer) -> Option<Arc<str>> {
        self.ask(&ServeMessage::Stranger(*peer)).flatten()
    }
}
