//! TLS between the proxy and the server.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, Error};
use tokio_rustls::TlsConnector;

use super::verifier::Verifier;
use super::{Identity, PROVIDER, TlsError, Verify, read_certificates, system_roots};
use crate::socket::Socket;

#[derive(Clone)]
pub struct Connector {
    anonymous: Arc<ClientConfig>,
    identified: Option<(Identity, Arc<ClientConfig>)>,
    /// What the certificate has to name, if not the host that is dialled.
    name: Option<Arc<str>>,
    /// Where the roots came from.
    trusted: Arc<str>,
}

impl Connector {
    /// Without `roots`, the system's are trusted.
    pub fn new(
        verify: Verify,
        roots: Option<&Path>,
        identity: Option<Identity>,
        name: Option<&str>,
    ) -> Result<Self, TlsError> {
        let certificates = match roots {
            _ if verify == Verify::Nothing => vec![],
            Some(path) => read_certificates(path)?,
            None => system_roots(),
        };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(TlsError::of)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(verify, certificates)));
        let identified = identity.map(|identity| {
            let config =
                builder.clone().with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0.clone())));
            (identity, Arc::new(config))
        });
        Ok(Self {
            anonymous: Arc::new(builder.with_no_client_auth()),
            identified,
            name: name.map(Arc::from),
            trusted: roots.map_or("the system's store".into(), |path| path.display().to_string().into()),
        })
    }

    pub(crate) fn has_identity(&self) -> bool {
        self.identified.is_some()
    }

    /// The connector for one client. Anyone on the machine can reach the proxy, so it shows its client certificate to
    /// the server only if this client showed the same one.
    pub(crate) fn on_behalf_of(&self, client: &Socket) -> Self {
        let identified = self.identified.clone().filter(|(identity, _)| identity.is(client.certificate.as_ref()));
        Self { identified, ..self.clone() }
    }

    pub(crate) async fn connect(&self, socket: Socket, host: &str) -> io::Result<Socket> {
        let host = self.name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(host.to_string())
            .map_err(|_| TlsError(format!("`{host}` is no name for a certificate")))?;
        let config = self.identified.as_ref().map_or(&self.anonymous, |(_, config)| config);
        let stream = TlsConnector::from(config.clone()).connect(name, socket.into_stream()).await;
        Ok(Socket::tls(stream.map_err(|error| self.explain(&error, host))?.into()))
    }

    fn explain(&self, error: &io::Error, host: &str) -> TlsError {
        let Some(Error::InvalidCertificate(flaw)) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
            return TlsError(format!("the TLS handshake failed: {error}"));
        };
        let flaw = match flaw {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                format!("no authority in {} signed it", self.trusted)
            }
            CertificateError::Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
                format!("it is its own authority, and is not in {}", self.trusted)
            }
            CertificateError::Other(other) if other.to_string().contains("UnsupportedCertVersion") => {
                "it is of X.509 version 1, which cannot be verified; issue it again with a subjectAltName".into()
            }
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                format!("it does not name {host}")
            }
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => "it has expired".into(),
            other => other.to_string(),
        };
        TlsError(format!("its certificate was refused: {flaw}"))
    }
}
