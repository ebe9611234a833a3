//! TCP and Unix sockets, with TLS or without, behind one type.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Join};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsStream;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pools open all their connections at once.
const BACKLOG: u32 = 4096;

/// Where a server, or the proxy in front of it, listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Endpoint {
    /// Any free port on this machine.
    pub fn loopback() -> Self {
        Self::Tcp { host: "127.0.0.1".into(), port: 0 }
    }

    pub fn host(&self) -> Option<&str> {
        if let Self::Tcp { host, .. } = self { Some(host) } else { None }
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
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Peer {
    /// Unique among all proxies of this process.
    pub id: u64,
    pub origin: Origin,
}

/// What a socket tells about the process behind it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Origin {
    Tcp { client: SocketAddr, proxy: SocketAddr },
    Process(i32),
    Unknown,
}

pub(crate) type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub(crate) type Writer = Box<dyn AsyncWrite + Send + Unpin>;
pub type Stream = Join<Reader, Writer>;

pub(crate) struct Socket {
    pub reader: Reader,
    pub writer: Writer,
    pub is_encrypted: bool,
    /// The certificate of the other side.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Socket {
    pub fn plain(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self { reader: Box::new(reader), writer: Box::new(writer), is_encrypted: false, certificate: None }
    }

    fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();
        Ok(Self::plain(reader, writer))
    }

    fn unix(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self::plain(reader, writer)
    }

    pub fn tls(stream: TlsStream<Stream>) -> Self {
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        let (reader, writer) = tokio::io::split(stream);
        Self { is_encrypted: true, certificate, ..Self::plain(reader, writer) }
    }

    pub fn into_stream(self) -> Stream {
        tokio::io::join(self.reader, self.writer)
    }
}

/// Writes and flushes. Without the flush, TLS would keep back what the socket has no room for.
pub(crate) async fn send(writer: &mut Writer, bytes: &[u8]) -> io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}

/// Writes what the socket takes without waiting, and returns how much that was.
pub(crate) async fn send_at_once(writer: &mut Writer, bytes: &[u8]) -> io::Result<usize> {
    tokio::select! {
        biased;
        written = writer.write(bytes) => written,
        () = async {} => Ok(0),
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
                // A pinned port must be free again as soon as the last cotenant has gone.
                socket.set_reuseaddr(*port != 0)?;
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
