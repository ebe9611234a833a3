//! Judges the other side's certificate as libpq and Kafka's clients would.
//!
//! They accept two things that rustls alone does not, and that test servers often have: a certificate
//! that is its own authority, and a host named only as the subject's common name.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_cert::der::Encode;
use x509_cert::ext::pkix::SubjectAltName;

use super::PROVIDER;
use super::certificate::parse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verify {
    Nothing,
    /// That a trusted authority signed the certificate.
    Authority,
    /// Also that it names the host.
    Name,
}

#[derive(Debug)]
pub(super) struct Verifier {
    verify: Verify,
    roots: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

impl Verifier {
    pub fn new(verify: Verify, roots: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        Self { verify, roots, store }
    }

    fn check_authority(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        if !self.roots.contains(own) {
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            return verify_server_cert_signed_by_trust_anchor(&own.try_into()?, &self.store, chain, now, algorithms);
        }
        let validity = *parse(own)?.tbs_certificate().validity();
        match now.as_secs() {
            now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet.into()),
            now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }
}

fn check_name(own: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    let parsed = parse(own)?;
    let fields = parsed.tbs_certificate();
    if !matches!(fields.get_extension::<SubjectAltName>(), Ok(None)) {
        return verify_server_name(&ParsedCertificate::try_from(own)?, name);
    }
    let host = name.to_str();
    let subject = fields.subject().common_name().ok().flatten();
    let is_named = subject.is_some_and(|subject| match (subject.value().strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, own))) => domain.eq_ignore_ascii_case(own),
        _ => subject.value().eq_ignore_ascii_case(&host),
    });
    if is_named { Ok(()) } else { Err(CertificateError::NotValidForName.into()) }
}

fn signed_12(
    message: &[u8],
    by: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    rustls::crypto::verify_tls12_signature(message, by, signed, &PROVIDER.signature_verification_algorithms)
}

/// Verifies with the bare public key, so that an X.509 version 1 certificate is accepted.
fn signed_13(
    message: &[u8],
    by: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key =
        parse(by)?.tbs_certificate().subject_public_key_info().to_der().map_err(|_| CertificateError::BadEncoding)?;
    rustls::crypto::verify_tls13_signature_with_raw_key(
        message,
        &key.into(),
        signed,
        &PROVIDER.signature_verification_algorithms,
    )
}

/// The methods that the server's and the client's verifier have in common.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            by: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            signed_12(message, by, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            by: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            signed_13(message, by, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify >= Verify::Authority {
            self.check_authority(own, chain, now)?;
        }
        if self.verify == Verify::Name {
            check_name(own, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

/// Asks a client for a certificate, and only for proof that it holds the key. The server judges it.
#[derive(Debug)]
pub(super) struct AnyClient;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}
