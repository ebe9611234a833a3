//! The untagged packets that open a connection.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::frames::take_string;
use crate::net::Socket;

const CANCEL: u32 = 80877102;
const SSL: u32 = 80877103;
const GSS: u32 = 80877104;
/// The server's own limit.
const LONGEST_PACKET: usize = 10_000;

/// A start-up packet, length included, to be forwarded as it is whatever version it asks for.
pub(super) struct Startup(pub Vec<u8>);

impl Startup {
    /// Declines offers of encryption, and returns the packet that follows them.
    pub async fn read(client: &mut Socket) -> io::Result<Self> {
        loop {
            let length = client.reader.read_u32().await?;
            if !(8..=LONGEST_PACKET).contains(&(length as usize)) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut packet = length.to_be_bytes().to_vec();
            packet.resize(length as usize, 0);
            client.reader.read_exact(&mut packet[4..]).await?;
            let startup = Self(packet);
            if !startup.has_code(SSL) && !startup.has_code(GSS) {
                return Ok(startup);
            }
            client.writer.write_all(b"N").await?;
        }
    }

    fn has_code(&self, code: u32) -> bool {
        self.0[4..8] == code.to_be_bytes()
    }

    pub fn cancel_key(&self) -> Option<&[u8]> {
        self.has_code(CANCEL).then(|| &self.0[8..])
    }

    pub fn database(&self) -> String {
        String::from_utf8_lossy(self.parameter("database").or_else(|| self.parameter("user")).unwrap_or_default())
            .into()
    }

    pub fn is_replication(&self) -> bool {
        self.parameter("replication").is_some_and(|value| !matches!(value, b"false" | b"off" | b"no" | b"0"))
    }

    fn parameter(&self, wanted: &str) -> Option<&[u8]> {
        let mut body = &self.0[8..];
        loop {
            let (name, value) = (take_string(&mut body)?, take_string(&mut body)?);
            if name == wanted.as_bytes() && !value.is_empty() {
                return Some(value);
            }
        }
    }
}

/// An ErrorResponse that says why the proxy is closing the connection.
pub(super) fn refusal(reason: &str) -> Vec<u8> {
    let body = format!("SFATAL\0VFATAL\0C08006\0Mcotenant: {reason}\0\0");
    [&b"E"[..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}
