//! Certificates and keys, as PEM files hold them.

use std::path::Path;
use std::sync::Arc;

use ring::digest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;

use super::{PROVIDER, TlsError};

/// A certificate, with its chain and its key.
#[derive(Clone)]
pub struct Identity(pub(super) Arc<CertifiedKey>);

impl Identity {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        let chain = read_certificates(certificate)?;
        let bytes = read(key)?;
        let secret = PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes));
        let secret = secret.ok().and_then(|secret| PROVIDER.key_provider.load_private_key(secret).ok());
        let unusable = || TlsError(format!("{} holds no private key without a passphrase", key.display()));
        let identity = CertifiedKey::new(chain, secret.ok_or_else(unusable)?);
        if matches!(identity.keys_match(), Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)))
        {
            return Err(TlsError(format!("{} is not the key of {}", key.display(), certificate.display())));
        }
        Ok(Self(Arc::new(identity)))
    }

    pub(super) fn is(&self, certificate: Option<&CertificateDer<'_>>) -> bool {
        self.0.cert.first() == certificate
    }
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(path)?).flatten().collect();
    if found.is_empty() {
        let name = path.display();
        return Err(TlsError(format!(
            "{name} holds no PEM certificate. From a Java store, export one with  keytool -list -rfc -keystore {name}"
        )));
    }
    Ok(found)
}

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    std::fs::read(path).map_err(|error| TlsError(format!("cannot read {}: {error}", path.display())))
}

/// More lenient than rustls, as OpenSSL is.
pub(super) fn parse(certificate: &CertificateDer<'_>) -> Result<CertificateInner<Raw>, rustls::Error> {
    CertificateInner::from_der(certificate).map_err(|_| rustls::CertificateError::BadEncoding.into())
}

/// What SCRAM binds a login to: `tls-server-end-point` of RFC 5929.
pub(crate) fn end_point(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let algorithm = match &*parse(certificate).ok()?.signature_algorithm().oid.to_string() {
        // RSA with MD5, SHA-1 or SHA-256, and ECDSA with the last two.
        "1.2.840.113549.1.1.4" | "1.2.840.113549.1.1.5" | "1.2.840.113549.1.1.11" => &digest::SHA256,
        "1.2.840.10045.4.1" | "1.2.840.10045.4.3.2" => &digest::SHA256,
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => &digest::SHA384,
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, certificate).as_ref().into())
}
