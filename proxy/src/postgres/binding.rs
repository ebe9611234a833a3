//! SCRAM with channel binding, which exists to notice a proxy like this one.
//!
//! A client without TLS is not offered channel binding. A client with TLS would tell the server that it supports
//! binding but was not offered it, and the server would refuse the login. So that client is asked for its password,
//! inside TLS, and the proxy logs in for it.

use std::io;

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::AsyncReadExt;

use super::frames::message;
use crate::socket::{Socket, send};
use crate::tls::{TlsError, end_point};

const CLEARTEXT: [u8; 4] = 3u32.to_be_bytes();
const SASL: [u8; 4] = 10u32.to_be_bytes();
const LONGEST_MESSAGE: u32 = 64 << 10;

/// Takes over from the server's first reply, and returns when the rest can be relayed as it is.
pub(super) async fn bridge(client: &mut Socket, server: &mut Socket) -> io::Result<()> {
    let offer = loop {
        match read(server).await? {
            (b'R', body) if body.starts_with(&SASL) && body.split(|&byte| byte == 0).any(is_bound) => break body,
            (tag, body) => {
                send(&mut client.writer, &message(tag, &body)).await?;
                // Protocol negotiation comes ahead of the login.
                if tag != b'v' {
                    return Ok(());
                }
            }
        }
    };
    if !client.is_encrypted {
        let others = offer[SASL.len()..].split_inclusive(|&byte| byte == 0).filter(|name| !is_bound(name));
        return send(&mut client.writer, &message(b'R', &[&SASL[..], &others.collect::<Vec<_>>().concat()].concat()))
            .await;
    }
    send(&mut client.writer, &message(b'R', &CLEARTEXT)).await?;
    let Ok((b'p', password)) = read(client).await else {
        let reason = "A client would not give the proxy its password. Either it has none, or it insists on SCRAM, as channel_binding=require \
                      does. Only a proxy that shows the server's own certificate can pass that on: use --tls-cert and --tls-key.";
        return Err(TlsError(reason.into()).into());
    };
    log_in(client, server, password.strip_suffix(&[0]).unwrap_or(&password)).await
}

fn is_bound(mechanism: &[u8]) -> bool {
    mechanism.windows(5).any(|part| part == b"-PLUS")
}

async fn log_in(client: &mut Socket, server: &mut Socket, password: &[u8]) -> io::Result<()> {
    let (mechanism, binding) = match server.certificate.as_ref().and_then(end_point) {
        Some(hash) => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
    };
    let mut scram = ScramSha256::new(password, binding);
    let mut out = BytesMut::new();
    frontend::sasl_initial_response(mechanism, scram.message(), &mut out)?;
    for is_last in [false, true] {
        send(&mut server.writer, &out.split()).await?;
        match read(server).await? {
            (b'R', body) if is_last => scram.finish(body.get(4..).unwrap_or_default())?,
            (b'R', body) => {
                scram.update(body.get(4..).unwrap_or_default())?;
                frontend::sasl_response(scram.message(), &mut out)?;
            }
            (tag, refusal) => return send(&mut client.writer, &message(tag, &refusal)).await,
        }
    }
    Ok(())
}

async fn read(socket: &mut Socket) -> io::Result<(u8, Vec<u8>)> {
    let (tag, length) = (socket.reader.read_u8().await?, socket.reader.read_u32().await?);
    let length = length.checked_sub(4).filter(|length| *length <= LONGEST_MESSAGE).ok_or(io::ErrorKind::InvalidData)?;
    let mut body = vec![0; length as usize];
    socket.reader.read_exact(&mut body).await?;
    Ok((tag, body))
}
