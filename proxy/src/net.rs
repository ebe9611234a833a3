//! TCP and Unix sockets behind one face.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pools open all their connections at once.
const BACKLOG: u32 = 4096;

/// Where a server, or the proxy in front of it, listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Endpoint {
    /// Any free port on this machine.
    pub fn loopback() -> Self {
        Self::Tcp { host: "127.0.0.1".into(), port: 0 }
    }

    pub(crate) async fn connect(&self) -> io::Result<Socket> {
        let connect = async {
            match self {
                Self::Tcp { host, port } => Socket::tcp(TcpStream::connect((&**host, *port)).await?),
                Self::Unix(path) => Ok(Socket::unix(UnixStream::connect(path).await?)),
            }
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await?
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

/// One accepted connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Unique among all proxies of this process.
    pub id: u64,
    pub origin: Origin,
}

/// What a socket tells about the process behind it.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Tcp { client: SocketAddr, proxy: SocketAddr },
    Process(i32),
    Unknown,
}

pub(crate) type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub(crate) type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub(crate) struct Socket {
    pub reader: Reader,
    pub writer: Writer,
}

impl Socket {
    fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer) })
    }

    fn unix(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: Box::new(reader), writer: Box::new(writer) }
    }
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// Also returns the address that was bound, which differs when port 0 was asked for.
    pub fn bind(endpoint: &Endpoint) -> io::Result<(Self, Endpoint)> {
        match endpoint {
            Endpoint::Tcp { host, port } => {
                let address = SocketAddr::new(host.parse().map_err(io::Error::other)?, *port);
                let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
                socket.bind(address)?;
                let listener = socket.listen(BACKLOG)?;
                let bound = Endpoint::Tcp { host: host.clone(), port: listener.local_addr()?.port() };
                Ok((Self::Tcp(listener), bound))
            }
            Endpoint::Unix(path) => Ok((Self::Unix(UnixListener::bind(path)?), endpoint.clone())),
        }
    }

    pub async fn accept(&self) -> io::Result<(Socket, Peer)> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (socket, origin) = match self {
            Self::Tcp(listener) => {
                let (stream, client) = listener.accept().await?;
                let origin = Origin::Tcp { client, proxy: stream.local_addr()? };
                (Socket::tcp(stream)?, origin)
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let pid = stream.peer_cred().ok().and_then(|credentials| credentials.pid());
                (Socket::unix(stream), pid.map_or(Origin::Unknown, Origin::Process))
            }
        };
        Ok((socket, Peer { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), origin }))
    }
}
