//! Hands the driver a socket that the proxy's own code has already connected, with TLS if there is any.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub(crate) struct Dialled {
    pub binding: Option<Vec<u8>>,
}

pub(crate) struct Transport<S>(S, Dialled);

impl<S: AsyncRead + AsyncWrite + Unpin> TlsConnect<S> for Dialled {
    type Stream = Transport<S>;
    type Error = io::Error;
    type Future = Ready<io::Result<Transport<S>>>;

    fn connect(self, stream: S) -> Self::Future {
        ready(Ok(Transport(stream, self)))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for Transport<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.1.binding.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Transport<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Transport<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
