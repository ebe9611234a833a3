//! TCP and Unix sockets, with TLS or without, behind one face.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Join};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

use tokio_rustls::TlsStream;

use crate::tls::{Acceptor, Authority, Connector, HANDSHAKE};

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

/// A real server, and how to reach it.
#[derive(Clone)]
pub struct Upstream {
    pub endpoint: Endpoint,
    pub tls: Option<Connector>,
}

impl Upstream {
    pub(crate) fn on_behalf_of(&self, client: &Socket) -> Self {
        Self { endpoint: self.endpoint.clone(), tls: self.tls.as_ref().map(|tls| tls.on_behalf_of(client)) }
    }
}

/// How a proxy faces its clients.
#[derive(Clone)]
pub struct Front {
    /// Port 0 is any that is free.
    pub listen: Endpoint,
    /// The name by which clients reach it, if that is not the address that it listens on.
    pub advertised_host: Option<String>,
    /// With one, clients may use TLS.
    pub authority: Option<Arc<Authority>>,
    /// Other names that a client may expect in its certificate.
    pub aliases: Vec<String>,
    /// Connections outlast the taps that watch them.
    pub is_standing: bool,
}

impl Default for Front {
    fn default() -> Self {
        Self {
            listen: Endpoint::loopback(),
            advertised_host: None,
            authority: None,
            aliases: vec![],
            is_standing: false,
        }
    }
}

impl Front {
    pub(crate) fn acceptor(&self, upstream: &Upstream, protocol: Option<&str>) -> io::Result<Option<Acceptor>> {
        let Some(authority) = &self.authority else { return Ok(None) };
        let hosts =
            [self.listen.host(), self.advertised_host.as_deref(), upstream.endpoint.host()].into_iter().flatten();
        let hosts: Vec<_> = hosts.chain(self.aliases.iter().map(String::as_str)).collect();
        Ok(Some(authority.acceptor(&hosts, protocol, upstream.tls.as_ref().is_some_and(Connector::has_identity))?))
    }

    /// What to tell a client of a listener at `bound`. `reached_at` is where it has found the proxy before.
    pub(crate) fn address(&self, bound: &Endpoint, reached_at: Option<IpAddr>) -> Endpoint {
        let Endpoint::Tcp { host, port } = bound else { return bound.clone() };
        let host = match (&self.advertised_host, host.parse::<IpAddr>()) {
            (Some(advertised), _) => advertised.clone(),
            (None, Ok(any)) if any.is_unspecified() => {
                reached_at.map_or(Ipv4Addr::LOCALHOST.into(), |own| own.to_canonical()).to_string()
            }
            (None, _) => host.clone(),
        };
        Endpoint::Tcp { host, port: *port }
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
    /// The other side's.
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

    /// Shakes hands if that is how the client begins.
    pub async fn secured_if_asked(mut self, acceptor: Option<&Acceptor>) -> io::Result<Self> {
        let Some(acceptor) = acceptor else { return Ok(self) };
        let first = self.reader.read_u8().await?;
        self.reader = Box::new(io::Cursor::new([first]).chain(self.reader));
        if first == HANDSHAKE { acceptor.accept(self).await } else { Ok(self) }
    }
}

/// TLS keeps back what the socket has no room for, until it is flushed.
pub(crate) async fn send(writer: &mut Writer, bytes: &[u8]) -> io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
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
