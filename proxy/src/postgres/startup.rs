//! The untagged packets that open a connection.

use std::io;

use tokio::io::AsyncReadExt;

use super::frames::{message, take_string};
use crate::net::Upstream;
use crate::socket::{CONNECT_TIMEOUT, Socket, Stream, send};
use crate::tls::{Acceptor, TlsError, end_point};

const CANCEL: u32 = 80877102;
const SSL: u32 = 80877103;
const GSS: u32 = 80877104;
/// The server's own limit.
const LONGEST_PACKET: usize = 10_000;
/// The server cuts a longer name short.
const LONGEST_NAME: usize = 63;

/// A start-up packet, length included, to be forwarded as it is whatever version it asks for.
pub(super) struct Startup(pub Vec<u8>);

impl Startup {
    /// Answers offers of encryption, and returns the packet that follows them.
    pub async fn read(client: Socket, acceptor: Option<&Acceptor>) -> io::Result<(Self, Socket)> {
        let mut client = client.secured_if_asked(acceptor).await?;
        loop {
            let length = client.reader.read_u32().await?;
            if !(8..=LONGEST_PACKET).contains(&(length as usize)) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut packet = length.to_be_bytes().to_vec();
            packet.resize(length as usize, 0);
            client.reader.read_exact(&mut packet[4..]).await?;
            let startup = Self(packet);
            match acceptor {
                // Nothing is read ahead, so no plain byte can pass for an encrypted one.
                Some(acceptor) if startup.has_code(SSL) && !client.is_encrypted => {
                    send(&mut client.writer, b"S").await?;
                    client = acceptor.accept(client).await?;
                }
                _ if startup.has_code(SSL) || startup.has_code(GSS) => send(&mut client.writer, b"N").await?,
                _ => return Ok((startup, client)),
            }
        }
    }

    fn has_code(&self, code: u32) -> bool {
        self.0[4..8] == code.to_be_bytes()
    }

    pub fn cancel_key(&self) -> Option<&[u8]> {
        self.has_code(CANCEL).then(|| &self.0[8..])
    }

    /// The database that the server will use: the user's name if none is given, and cut to the server's limit.
    pub fn database(&self) -> String {
        let name = self.parameter("database").or_else(|| self.parameter("user")).unwrap_or_default();
        String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into()
    }

    /// The same packet, for another database.
    pub fn for_database(&self, database: &str) -> Self {
        let mut packet = self.0[..8].to_vec();
        let others = self.parameters().filter(|(name, _)| *name != b"database");
        for (name, value) in others.chain([(&b"database"[..], database.as_bytes())]) {
            packet.extend([name, b"\0", value, b"\0"].concat());
        }
        packet.push(0);
        let length = packet.len() as u32;
        packet[..4].copy_from_slice(&length.to_be_bytes());
        Self(packet)
    }

    pub fn is_replication(&self) -> bool {
        self.parameter("replication").is_some_and(|value| !matches!(value, b"false" | b"off" | b"no" | b"0"))
    }

    /// A parameter's value. If it is repeated the last counts, and an empty one counts as missing.
    fn parameter(&self, wanted: &str) -> Option<&[u8]> {
        let (_, value) = self.parameters().filter(|(name, _)| *name == wanted.as_bytes()).last()?;
        Some(value).filter(|value| !value.is_empty())
    }

    fn parameters(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut body = &self.0[8..];
        std::iter::from_fn(move || {
            let name = take_string(&mut body).filter(|name| !name.is_empty())?;
            Some((name, take_string(&mut body)?))
        })
    }
}

/// An ErrorResponse that says why the proxy is closing the connection.
pub(super) fn refusal(reason: &str) -> Vec<u8> {
    fatal("08006", &format!("cotenant: {reason}"))
}

pub(super) fn fatal(sqlstate: &str, words: &str) -> Vec<u8> {
    message(b'E', format!("SFATAL\0VFATAL\0C{sqlstate}\0M{words}\0\0").as_bytes())
}

/// Opens a connection that is ready for its start-up packet. Also returns the data for SCRAM channel binding.
pub async fn connect(server: &Upstream) -> io::Result<(Stream, Option<Vec<u8>>)> {
    let socket = dial(server).await?;
    let binding = socket.certificate.as_ref().and_then(end_point);
    Ok((socket.into_stream(), binding))
}

pub(super) async fn dial(Upstream { endpoint, tls }: &Upstream) -> io::Result<Socket> {
    let mut server = endpoint.connect().await?;
    let Some((tls, host)) = tls.as_ref().zip(endpoint.host()) else { return Ok(server) };
    let secured = async {
        send(&mut server.writer, &[8, SSL].map(u32::to_be_bytes).concat()).await?;
        match server.reader.read_u8().await? {
            b'S' => tls.connect(server, host).await,
            _ => Err(TlsError("it does not offer TLS".into()).into()),
        }
    };
    tokio::time::timeout(CONNECT_TIMEOUT, secured).await?
}

#[cfg(test)]
mod tests {
    use super::Startup;

    fn startup(parameters: &str) -> Startup {
        let length = parameters.len() as u32 + 9;
        Startup([&length.to_be_bytes()[..], &[0, 3, 0, 0], parameters.as_bytes(), &[0]].concat())
    }

    #[test]
    fn the_database_is_read_as_the_server_reads_it_and_only_it_is_replaced() {
        let long = format!("user\0me\0database\0{}\0", "a".repeat(70));
        for (parameters, database) in [
            ("user\0me\0", "me"),
            ("database\0first\0user\0me\0database\0last\0", "last"),
            ("user\0me\0database\0\0", "me"),
            (&long, &"a".repeat(63)),
        ] {
            assert_eq!(startup(parameters).database(), database);
            assert_eq!(startup(parameters).for_database("copy").0, startup("user\0me\0database\0copy\0").0);
        }
    }
}
