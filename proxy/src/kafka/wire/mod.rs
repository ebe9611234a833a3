//! Frames, and the headers and messages inside them.

pub(super) mod batch;
pub(super) mod compression;
pub(super) mod guard;
pub mod varint;
pub(super) mod versions;

use std::io;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A little over a broker's default limit.
pub(super) const LONGEST_REQUEST: usize = 128 << 20;
pub(super) const LONGEST_REPLY: usize = 1 << 30;
const LENGTH: usize = 4;
/// The most memory that a frame's length can reserve. Beyond this, memory is taken as the bytes arrive.
const READ_AHEAD: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Malformed(String),
    #[error("the broker answered with error code {0}")]
    Refused(i16),
    #[error("{0}")]
    Login(String),
}

/// The code of a broker's error, given as a name such as `NOT_ENOUGH_REPLICAS` or as a number.
pub fn error_code(name: &str) -> Option<i16> {
    let is_named = |code: &i16| match ResponseError::try_from_code(*code) {
        None | Some(ResponseError::Unknown(_)) => false,
        Some(error) => name.parse() == Ok(*code) || format!("{error:?}").eq_ignore_ascii_case(&name.replace('_', "")),
    };
    (-1..=i16::from(u8::MAX)).find(is_named)
}

/// Such as `GroupAuthorizationFailed`.
pub fn error_name(code: i16) -> String {
    ResponseError::try_from_code(code).map_or_else(|| code.to_string(), |error| format!("{error:?}"))
}

pub fn is_retriable(code: i16) -> bool {
    ResponseError::try_from_code(code).is_some_and(|error| error.is_retriable())
}

/// A request or a reply, with its length.
#[derive(Clone)]
pub(super) struct Frame(pub Bytes);

impl Frame {
    pub async fn read(source: &mut (impl AsyncRead + Unpin), longest: usize) -> Result<Self, WireError> {
        let length = source.read_u32().await?;
        if length >> 16 == 0x1603 {
            return Err(WireError::Malformed(
                "the client began TLS, and the broker was named without SSL:// or SASL_SSL://".into(),
            ));
        }
        if length >> 16 == 0x1503 {
            return Err(WireError::Malformed("the broker wants TLS; name it with SSL:// or SASL_SSL://".into()));
        }
        if length as usize > longest {
            return Err(WireError::Malformed(format!("a frame claims {length} bytes, and the limit is {longest}")));
        }
        let mut frame = Vec::with_capacity(LENGTH + READ_AHEAD.min(length as usize));
        frame.extend(length.to_be_bytes());
        let arrived = source.take(length.into()).read_to_end(&mut frame).await?;
        if arrived < length as usize {
            return Err(WireError::Malformed(format!("a frame claims {length} bytes, and ends after {arrived}")));
        }
        Ok(Self(frame.into()))
    }

    pub fn body(&self) -> Bytes {
        self.0.slice(LENGTH..)
    }

    /// A request's API key and version.
    pub fn api(&self) -> Result<(i16, i16), WireError> {
        let mut body = &self.0[LENGTH..];
        body.try_get_i16()
            .and_then(|key| Ok((key, body.try_get_i16()?)))
            .map_err(|_| WireError::Malformed("a request is shorter than its header".into()))
    }

    pub fn request<R: Request>(&self) -> Result<(RequestHeader, R), WireError> {
        let (_, version) = self.api()?;
        self.decode(R::header_version(version), version)
    }

    pub fn reply<R: Request>(&self, version: i16) -> Result<(ResponseHeader, R::Response), WireError> {
        self.decode(R::Response::header_version(version), version)
    }

    fn decode<H: Decodable, M: Decodable>(&self, header_version: i16, version: i16) -> Result<(H, M), WireError> {
        let mut body = self.body();
        let decoded = guard::decode(&mut body, header_version)
            .and_then(|header| Ok((header, guard::decode(&mut body, version)?)));
        decoded.map_err(|reason| malformed::<M>(version, &reason))
    }

    pub fn of<M: Encodable + HeaderVersion>(
        header: &impl Encodable,
        message: &M,
        version: i16,
    ) -> Result<Self, WireError> {
        let mut frame = vec![0; LENGTH];
        let encoded =
            header.encode(&mut frame, M::header_version(version)).and_then(|()| message.encode(&mut frame, version));
        encoded.map_err(|error| malformed::<M>(version, &error.to_string()))?;
        let length = (frame.len() - LENGTH) as u32;
        frame[..LENGTH].copy_from_slice(&length.to_be_bytes());
        Ok(Self(frame.into()))
    }
}

fn malformed<M>(version: i16, reason: &str) -> WireError {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    WireError::Malformed(format!("a {name} v{version} is malformed ({reason})"))
}
