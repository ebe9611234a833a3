//! `--capture`: connections to the real servers are diverted to the proxies, whatever the client was told.
//!
//! ```text
//! cotenant ─▶ stand-in ─▶ supervisor ─▶ command      each connect() waits for the supervisor, which
//!    └────── routes ─────────▲                       lets it go on, or makes it elsewhere
//! ```
//!
//! During a pass, the supervisor also asks cotenant about each local address that has no route. See `servers::started`.
//!
//! A seccomp filter does this, and not a preloaded library, so that static binaries are captured too.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod system;

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cotenant_proxy::Endpoint;
use serde::{Deserialize, Serialize};

use super::Routing;
use crate::support::error::{Exit, Failure};

pub struct Capture {
    own_path: String,
    directory: PathBuf,
}

/// A file of routes, which is read at each connect. The first that matches applies, and once the
/// file has gone, none does.
#[derive(Clone)]
pub struct Diversions(PathBuf);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Inet(SocketAddr),
    Unix(PathBuf),
}

impl Capture {
    /// Proves that it works here, by diverting a connection between two listeners of its own.
    pub async fn start(directory: &Path) -> Result<Self, Failure> {
        let own_path = std::env::current_exe().map_err(Failure::blocked("cannot find cotenant's own binary"))?;
        let capture = Self { own_path: own_path.to_string_lossy().into(), directory: directory.into() };
        capture.try_out().await.map_err(|reason| {
            Failure::Blocked(format!(
                "--capture does not work here: {reason}. Move the server to another port, and give the proxy the hard-coded one with --listen"
            ))
        })?;
        Ok(capture)
    }

    async fn try_out(&self) -> io::Result<()> {
        let [dialled, meant] = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let (dialled, meant) = (dialled?, meant?);
        let routes = Diversions(self.directory.join("probe-routes"));
        routes.append(&Target::Inet(dialled.local_addr()?), &Target::Inet(meant.local_addr()?))?;
        let mut probe = tokio::process::Command::new(&self.own_path);
        probe.arg("capture-exec").arg(&routes.0).args([
            &self.own_path,
            "capture-probe",
            &dialled.local_addr()?.to_string(),
        ]);
        let output = probe.stdin(Stdio::null()).output().await?;
        meant.set_nonblocking(true)?;
        meant.accept().map(drop).map_err(|_| {
            let said = String::from_utf8_lossy(&output.stderr);
            let said = said.trim().trim_start_matches("cotenant: ");
            io::Error::other(if said.is_empty() {
                "the kernel or the container does not let one process connect for another"
            } else {
                said
            })
        })
    }

    pub fn diversions(&self, routing: Routing) -> Diversions {
        Diversions(self.directory.join(format!("routes-{routing:?}")))
    }

    pub fn wrap(&self, command: &[String], routing: Routing) -> Vec<String> {
        [&[self.own_path.clone(), "capture-exec".into(), self.diversions(routing).0.to_string_lossy().into()], command]
            .concat()
    }
}

impl Diversions {
    /// A name that does not resolve needs no route, since no client can dial it.
    pub fn add(&self, from: &Endpoint, to: &Endpoint) -> io::Result<()> {
        let to = Target::all(to)
            .into_iter()
            .min_by_key(|target| matches!(target, Target::Inet(address) if address.is_ipv6()));
        to.iter().try_for_each(|to| Target::all(from).iter().try_for_each(|from| self.append(from, to)))
    }

    /// The socket on which the supervisor asks. It sends a [`Target`], and gets back the one to connect to, or null.
    pub fn questions(&self) -> PathBuf {
        self.0.with_extension("ask")
    }

    fn append(&self, from: &Target, to: &Target) -> io::Result<()> {
        let line = serde_json::to_string(&(from.canonical(), to))? + "\n";
        std::fs::File::options().create(true).append(true).open(&self.0)?.write_all(line.as_bytes())
    }
}

impl Target {
    pub fn all(endpoint: &Endpoint) -> Vec<Self> {
        match endpoint {
            Endpoint::Tcp { host, port } => {
                (&**host, *port).to_socket_addrs().into_iter().flatten().map(Self::Inet).collect()
            }
            Endpoint::Unix(path) => vec![Self::Unix(path.clone())],
        }
    }

    /// One spelling for all the ways to dial a server, or some clients would go round the proxy.
    fn canonical(&self) -> Self {
        match self {
            Self::Inet(address) => {
                let ip = address.ip().to_canonical();
                let is_localhost = ip.is_unspecified() || (ip.is_ipv6() && ip.is_loopback());
                Self::Inet(SocketAddr::new(if is_localhost { Ipv4Addr::LOCALHOST.into() } else { ip }, address.port()))
            }
            Self::Unix(path) => Self::Unix(path.canonicalize().unwrap_or_else(|_| path.clone())),
        }
    }
}

/// Returns only if the command could not be started.
pub fn exec(words: &[OsString]) -> Failure {
    match words {
        [routes, program, arguments @ ..] => {
            let Err(error) =
                system::exec(Diversions(routes.into()), std::process::Command::new(program).args(arguments));
            Failure::Blocked(error.to_string())
        }
        _ => Failure::Usage("this is for --capture to start".into()),
    }
}

pub fn probe(address: SocketAddr) -> Result<Exit, Failure> {
    TcpStream::connect(address).map(|_| Exit::Clean).map_err(Failure::blocked("a diverted connection failed"))
}
