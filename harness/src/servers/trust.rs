//! Makes the command trust the proxies' certificate authority, besides those that it trusts already.

use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use cotenant_proxy::tls::{read_certificates, system_roots};

use crate::support::environment::Environment;

/// Python, Go, Ruby, Rust and librdkafka read the first, and Node the second.
const USUAL_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

pub struct Trust {
    /// A file with only the proxies' authority.
    pub own: PathBuf,
    /// A file with that authority, the system's roots and those in `originals`.
    pub bundle: PathBuf,
    java_store: PathBuf,
    originals: Vec<PathBuf>,
    /// Some client is told to use TLS, and does not merely prefer it.
    is_needed: bool,
}

impl Trust {
    /// Writes its files to `directory`. `named` are the files of roots that the user has given.
    pub fn of(
        authority: &[u8],
        named: &[&PathBuf],
        is_needed: bool,
        environment: &Environment,
        directory: &Path,
    ) -> io::Result<Self> {
        let trust = Self {
            own: directory.join("ca.pem"),
            bundle: directory.join("roots.pem"),
            java_store: directory.join("roots.jks"),
            originals: named.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            is_needed,
        };
        let extra = environment.get("NODE_EXTRA_CA_CERTS").map(PathBuf::from);
        let others = trust.originals.iter().chain(&extra).flat_map(|path| read_certificates(path).unwrap_or_default());
        let others: Vec<_> = others.chain(if trust.is_needed { system_roots() } else { vec![] }).collect();
        let all: Vec<&[u8]> =
            [authority].into_iter().chain(others.iter().map(|certificate| &certificate[..])).collect();
        std::fs::write(&trust.own, pem(authority))?;
        std::fs::write(&trust.bundle, all.iter().copied().map(pem).collect::<String>())?;
        std::fs::write(&trust.java_store, java_store(&all))?;
        Ok(trust)
    }

    /// Points the environment at these files. Returns the variables that named one of the original files.
    pub fn hand_to(&self, environment: &mut Environment) -> Vec<String> {
        let is_original =
            |value: &str| Path::new(value).canonicalize().is_ok_and(|path| self.originals.contains(&path));
        let named: Vec<String> =
            environment.iter().filter(|(_, value)| is_original(value)).map(|(name, _)| name.into()).collect();
        let usual: &[&str] = if self.is_needed { &USUAL_VARIABLES } else { &[] };
        for name in named.iter().map(String::as_str).chain(usual.iter().copied()) {
            environment.set(name, self.bundle.to_string_lossy());
        }
        environment.set("COTENANT_CA_FILE", self.own.to_string_lossy());
        if self.is_needed {
            let store = "-Djavax.net.ssl.trustStore";
            environment.append(
                "JAVA_TOOL_OPTIONS",
                ' ',
                &format!("\"{store}={}\" {store}Type=JKS {store}Password=", self.java_store.display()),
            );
        }
        named
    }
}

fn pem(certificate: &[u8]) -> String {
    let lines = certificate.chunks(48).map(|line| base64::engine::general_purpose::STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", lines.collect::<String>())
}

/// A JKS file of trusted entries. Without a password, Java does not read the digest that would end it.
fn java_store(certificates: &[&[u8]]) -> Vec<u8> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED_ENTRY: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        let date = 0u64.to_be_bytes();
        let length = (certificate.len() as u32).to_be_bytes();
        store.extend(
            [&TRUSTED_ENTRY.to_be_bytes()[..], &text(&alias.to_string()), &date, &text("X.509"), &length, certificate]
                .concat(),
        );
    }
    store
}
