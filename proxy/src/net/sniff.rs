//! Finds out which protocol a client speaks to a server that nobody has named. The server gets no byte that the client
//! did not send, and any other protocol is relayed as it is.

use std::io::{self, Cursor};
use std::time::Duration;

use tokio::io::AsyncReadExt;

use crate::socket::{Endpoint, Listener, Peer, Socket, send};

/// A client that stops in the middle of a greeting speaks neither protocol.
const PATIENCE: Duration = Duration::from_secs(1);
const ENCRYPTION_OFFERS: [[u8; 8]; 2] = [[0, 0, 0, 8, 4, 210, 22, 47], [0, 0, 0, 8, 4, 210, 22, 48]];
const LONGEST_GREETING: usize = 10_000;
/// Metadata, SaslHandshake and ApiVersions. A client's first connection to a cluster begins with one of them.
const FIRST_KAFKA_REQUESTS: [u8; 3] = [3, 17, 18];

pub struct Sniffer(Listener);

/// A connection that no proxy has yet.
pub struct Incoming {
    pub(crate) socket: Socket,
    pub peer: Peer,
}

/// A connection whose protocol is known, with one to its server.
pub struct Sniffed {
    pub protocol: Protocol,
    pub incoming: Incoming,
    server: Socket,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Protocol {
    Postgres {
        user: String,
        database: String,
    },
    /// The server has agreed to encrypt it.
    EncryptedPostgres,
    Kafka,
    Other,
    /// One side closed it before either had said anything, as a wait for a port does.
    Unused,
}

#[derive(Debug, PartialEq)]
enum Greeting {
    Incomplete,
    EncryptionOffer,
    Of(Protocol),
}

impl Sniffer {
    pub fn bind(endpoint: &Endpoint) -> io::Result<(Self, Endpoint)> {
        Listener::bind(endpoint).map(|(listener, bound)| (Self(listener), bound))
    }

    pub async fn accept(&self) -> io::Result<Incoming> {
        self.0.accept().await.map(|(socket, peer)| Incoming { socket, peer })
    }
}

impl Incoming {
    /// The server is dialled at once, since it may be the one that speaks first.
    pub async fn sniff(mut self, server: &Endpoint) -> io::Result<Sniffed> {
        let mut server = server.connect().await?;
        let (mut from_client, mut from_server) = (vec![], vec![]);
        let protocol = loop {
            match Greeting::of(&from_client) {
                Greeting::Of(protocol) => break protocol,
                Greeting::EncryptionOffer => {
                    send(&mut server.writer, &Vec::from_iter(from_client.drain(..8))).await?;
                    let answer = server.reader.read_u8().await?;
                    send(&mut self.socket.writer, &[answer]).await?;
                    if answer != b'N' {
                        break Protocol::EncryptedPostgres;
                    }
                }
                Greeting::Incomplete => {
                    let has_begun = !from_client.is_empty();
                    let goes_on = tokio::select! {
                        count = self.socket.reader.read_buf(&mut from_client) => count? > 0,
                        count = server.reader.read_buf(&mut from_server) => count.map(|_| false)?,
                        () = tokio::time::sleep(PATIENCE), if has_begun => false,
                    };
                    if !goes_on {
                        break if has_begun || !from_server.is_empty() { Protocol::Other } else { Protocol::Unused };
                    }
                }
            }
        };
        self.socket.reader = Box::new(Cursor::new(from_client).chain(self.socket.reader));
        server.reader = Box::new(Cursor::new(from_server).chain(server.reader));
        Ok(Sniffed { protocol, incoming: self, server })
    }
}

impl Sniffed {
    pub async fn relay(self) -> io::Result<()> {
        let (mut client, mut server) = (self.incoming.socket.into_stream(), self.server.into_stream());
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    /// Closes the connection to the server, which has had nothing but offers of encryption.
    pub fn into_incoming(self) -> Incoming {
        self.incoming
    }
}

impl Greeting {
    fn of(bytes: &[u8]) -> Self {
        let Some(start) = bytes.first_chunk::<8>() else {
            return if bytes.iter().take(2).all(|byte| *byte == 0) {
                Self::Incomplete
            } else {
                Self::Of(Protocol::Other)
            };
        };
        let length = u32::from_be_bytes([start[0], start[1], start[2], start[3]]) as usize;
        // Metadata has the key that Postgres has as its version, so only the rest tells them apart.
        let is_plausible = start[4] == 0 && start[6] == 0 && FIRST_KAFKA_REQUESTS.contains(&start[5]);
        match bytes.get(8..length) {
            _ if ENCRYPTION_OFFERS.contains(start) => Self::EncryptionOffer,
            _ if !is_plausible || !(10..=LONGEST_GREETING).contains(&length) => Self::Of(Protocol::Other),
            None => Self::Incomplete,
            Some(rest) => Self::Of(login_in(rest).filter(|_| start[5] == 3).unwrap_or(Protocol::Kafka)),
        }
    }
}

fn login_in(parameters: &[u8]) -> Option<Protocol> {
    let words: Vec<_> = parameters.split(|byte| *byte == 0).collect();
    let value = |name: &str| {
        let [_, value] =
            words.as_chunks().0.iter().rfind(|[key, value]| *key == name.as_bytes() && !value.is_empty())?;
        Some(String::from_utf8_lossy(value).into_owned())
    };
    let user = value("user")?;
    Some(Protocol::Postgres { database: value("database").unwrap_or(user.clone()), user })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_known_by_its_shape() {
        let postgres = Protocol::Postgres { user: "me".into(), database: "app".into() };
        let zookeeper = [&[0, 0, 0, 45][..], &[0; 45]].concat();
        for (bytes, greeting) in [
            (&b""[..], Greeting::Incomplete),
            (b"\0\0\0\x1e\0\x03\0\0user\0me", Greeting::Incomplete),
            (b"\0\0\0\x1e\0\x03\0\0user\0me\0database\0app\0\0", Greeting::Of(postgres)),
            (&ENCRYPTION_OFFERS[0], Greeting::EncryptionOffer),
            (b"\0\0\0\x0b\0\x12\0\x03\0\0\0\x01\0\x01a", Greeting::Of(Protocol::Kafka)),
            (b"\0\0\0\x0f\0\x03\0\0\0\0\0\x01\0\x01a\0\0\0\0", Greeting::Of(Protocol::Kafka)),
            (&zookeeper, Greeting::Of(Protocol::Other)),
            (b"G", Greeting::Of(Protocol::Other)),
            (b"\x16\x03\x01\x02\0\x01\0\x01", Greeting::Of(Protocol::Other)),
        ] {
            assert_eq!(Greeting::of(bytes), greeting, "{bytes:?}");
        }
    }
}
