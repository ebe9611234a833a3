//! TLS on both sides of the proxy: to the server with the clients' own settings, and to the clients with the proxy's
//! own certificate.

mod acceptor;
mod certificate;
mod connector;
mod verifier;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

pub use acceptor::{Acceptor, Authority};
pub(crate) use certificate::end_point;
pub use certificate::{Identity, read_certificates, system_roots};
pub use connector::Connector;
pub use verifier::Verify;

/// The first byte of a ClientHello. No plain packet of either protocol starts with it.
pub(crate) const HANDSHAKE: u8 = 0x16;

#[expect(deprecated, reason = "ring builds with a C compiler alone")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// It says what is wrong, and with which file or certificate.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(pub(crate) String);

impl TlsError {
    fn of(error: impl std::fmt::Display) -> Self {
        Self(error.to_string())
    }

    /// Whether a connection failed over TLS, and not for want of a server.
    pub fn is_cause_of(error: &std::io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

impl From<TlsError> for std::io::Error {
    fn from(error: TlsError) -> Self {
        Self::other(error)
    }
}
