//! TLS between a client and the proxy.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::TlsAcceptor;

use super::verifier::AnyClient;
use super::{Identity, PROVIDER, TlsError};
use crate::socket::Socket;

const DAY: Duration = Duration::from_secs(24 * 3600);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Where the proxy's certificates come from.
pub struct Authority(Source);

enum Source {
    /// Its key is never written anywhere, so trusting it ends with the process.
    Own(Box<CertifiedIssuer<'static, KeyPair>>),
    Given(Identity),
}

#[derive(Clone)]
pub struct Acceptor {
    config: Arc<ServerConfig>,
    identity: Identity,
}

impl Authority {
    pub fn generate() -> Result<Self, TlsError> {
        let key = KeyPair::generate().map_err(TlsError::of)?;
        // Clients look an authority up by its name, and may trust several cotenants.
        let mut params = params(&format!("cotenant authority {}", uuid::Uuid::new_v4()), vec![])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self(Source::Own(Box::new(CertifiedIssuer::self_signed(params, key).map_err(TlsError::of)?))))
    }

    /// The proxy shows this certificate under every name.
    pub fn given(identity: Identity) -> Self {
        Self(Source::Given(identity))
    }

    /// What clients have to be told to trust.
    pub fn certificate(&self) -> Option<&[u8]> {
        if let Source::Own(issuer) = &self.0 { Some(issuer.der()) } else { None }
    }

    /// For clients that know the proxy by one of `hosts`, or by a loopback name.
    pub(crate) fn acceptor(
        &self,
        hosts: &[&str],
        protocol: Option<&str>,
        asks_for_certificate: bool,
    ) -> Result<Acceptor, TlsError> {
        let identity = match &self.0 {
            Source::Given(identity) => identity.clone(),
            Source::Own(issuer) => issue(issuer, hosts)?,
        };
        let builder = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(TlsError::of)?;
        let builder = if asks_for_certificate {
            builder.with_client_cert_verifier(Arc::new(AnyClient))
        } else {
            builder.with_no_client_auth()
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0.clone())));
        config.alpn_protocols.extend(protocol.map(Vec::from));
        config.send_tls13_tickets = 0;
        Ok(Acceptor { config: Arc::new(config), identity })
    }
}

fn issue(issuer: &CertifiedIssuer<'static, KeyPair>, hosts: &[&str]) -> Result<Identity, TlsError> {
    let mut params = params("cotenant", hosts.iter().chain(&LOOPBACK).map(ToString::to_string).collect())?;
    params.use_authority_key_identifier_extension = true;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate().map_err(TlsError::of)?;
    let chain = vec![params.signed_by(&key, issuer).map_err(TlsError::of)?.into()];
    let certified = CertifiedKey::from_der(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()), &PROVIDER);
    Ok(Identity(Arc::new(certified.map_err(TlsError::of)?)))
}

fn params(name: &str, hosts: Vec<String>) -> Result<CertificateParams, TlsError> {
    let mut params = CertificateParams::new(hosts).map_err(TlsError::of)?;
    params.distinguished_name.push(DnType::CommonName, name);
    // macOS refuses a certificate that lasts much longer.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * 365).into();
    Ok(params)
}

impl Acceptor {
    pub(crate) fn shows(&self, certificate: Option<&CertificateDer<'_>>) -> bool {
        self.identity.is(certificate)
    }

    /// The error is a sentence for the report.
    pub(crate) async fn accept(&self, client: Socket) -> io::Result<Socket> {
        let stream = TlsAcceptor::from(self.config.clone()).accept(client.into_stream()).await.map_err(|error| {
            TlsError(format!(
                "A client broke off TLS with the proxy ({error}). If it trusts only an authority that its code names, \
                 have it read that path from a variable, or give the proxy a certificate from that authority with --tls-cert and --tls-key."
            ))
        })?;
        Ok(Socket::tls(stream.into()))
    }
}
