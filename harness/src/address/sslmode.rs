//! What libpq's TLS settings ask for.

use std::path::{Path, PathBuf};

use cotenant_proxy::tls::{Connector, Identity, TlsError, Verify};
use serde::{Deserialize, Serialize};

use crate::support::environment::Environment;

/// As `sslrootcert`, it means the authorities that the system trusts.
const SYSTEM: &str = "system";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SslMode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PostgresTls {
    pub mode: SslMode,
    /// The file of trusted root certificates, or `None` to use the system's.
    pub roots: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<[PathBuf; 2]>,
    /// The host name that the certificate must have, when `hostaddr` gives the address to connect to.
    pub name: Option<String>,
}

impl SslMode {
    const NAMES: [(Self, &str); 6] = [
        (Self::Disable, "disable"),
        (Self::Allow, "allow"),
        (Self::Prefer, "prefer"),
        (Self::Require, "require"),
        (Self::VerifyCa, "verify-ca"),
        (Self::VerifyFull, "verify-full"),
    ];

    /// It also takes the spellings of Npgsql and node-postgres.
    fn parse(text: &str) -> Result<Self, String> {
        let letters = |name: &str| name.trim().replace(['-', '_'], "").to_lowercase().replace("noverify", "require");
        let found = Self::NAMES.iter().find(|(_, name)| letters(name) == letters(text));
        found
            .map(|(mode, _)| *mode)
            .ok_or_else(|| format!("its sslmode is none of {}", Self::NAMES.map(|(_, name)| name).join(", ")))
    }

    fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl PostgresTls {
    /// `get` looks a setting up by its key, and then by its variable.
    pub(super) fn resolve(
        get: impl Fn(&str, &str) -> Option<String>,
        environment: &Environment,
    ) -> Result<Self, String> {
        let usual = |name: &str| {
            Some(Path::new(environment.get("HOME")?).join(".postgresql").join(name)).filter(|path| path.exists())
        };
        let file = |key, variable, name| get(key, variable).map(PathBuf::from).or_else(|| usual(name));
        let roots = file("sslrootcert", "PGSSLROOTCERT", "root.crt");
        let trusts_system = roots.as_deref() == Some(Path::new(SYSTEM));
        let mode = match (get("sslmode", "PGSSLMODE"), get("ssl", "").as_deref()) {
            (Some(mode), _) => SslMode::parse(&mode)?,
            // JDBC and node-postgres verify the certificate when `ssl` is true.
            (None, Some("true" | "1")) => SslMode::VerifyFull,
            (None, Some(mode)) => SslMode::parse(mode).unwrap_or(SslMode::Disable),
            (None, None) if trusts_system => SslMode::VerifyFull,
            (None, None) => SslMode::default(),
        };
        let identity = file("sslcert", "PGSSLCERT", "postgresql.crt").zip(file("sslkey", "PGSSLKEY", "postgresql.key"));
        Ok(Self {
            mode,
            roots: if trusts_system { None } else { roots },
            identity: identity.map(Into::into),
            name: get("hostaddr", "PGHOSTADDR").and(get("host", "PGHOST")),
        })
    }

    pub fn is_required(&self) -> bool {
        self.mode >= SslMode::Require
    }

    pub fn verify(&self) -> Verify {
        match self.mode {
            SslMode::VerifyFull => Verify::Name,
            SslMode::VerifyCa => Verify::Authority,
            // As in libpq, a file of roots is used if it is there.
            _ if self.mode != SslMode::Disable && self.roots.as_deref().is_some_and(Path::exists) => Verify::Authority,
            _ => Verify::Nothing,
        }
    }

    /// The ways to connect, in the order that libpq would try them.
    pub fn attempts(&self) -> Result<Vec<Option<Connector>>, TlsError> {
        let secure = || {
            let identity =
                self.identity.as_ref().map(|[certificate, key]| Identity::read(certificate, key)).transpose()?;
            Connector::new(self.verify(), self.roots.as_deref(), identity, self.name.as_deref())
        };
        Ok(match self.mode {
            SslMode::Disable => vec![None],
            SslMode::Allow => vec![None, secure().ok()],
            SslMode::Prefer => vec![secure().ok(), None],
            _ => vec![Some(secure()?)],
        })
    }

    /// The settings that differ from libpq's defaults.
    pub(super) fn settings(&self) -> Vec<(&'static str, String)> {
        let text = |path: &PathBuf| path.display().to_string();
        let mut settings = vec![];
        if self.mode != SslMode::default() {
            settings.push(("sslmode", self.mode.name().to_string()));
        }
        let system = (self.mode == SslMode::VerifyFull).then(|| SYSTEM.into());
        settings.extend(self.roots.as_ref().map(text).or(system).map(|roots| ("sslrootcert", roots)));
        settings.extend(["sslcert", "sslkey"].into_iter().zip(self.identity.iter().flatten().map(text)));
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::PostgresAddress;

    #[test]
    fn each_mode_verifies_what_libpq_would() {
        for (query, is_required, verify) in [
            ("", false, Verify::Nothing),
            ("sslmode=require", true, Verify::Nothing),
            ("sslmode=require&sslrootcert=Cargo.toml", true, Verify::Authority),
            ("sslmode=require&sslrootcert=missing.pem", true, Verify::Nothing),
            ("sslmode=no-verify", true, Verify::Nothing),
            ("sslmode=VerifyCA", true, Verify::Authority),
            ("sslrootcert=system", true, Verify::Name),
            ("ssl=true", true, Verify::Name),
            ("ssl=false", false, Verify::Nothing),
        ] {
            let tls =
                PostgresAddress::parse(&format!("postgres://db/app?{query}"), &Environment::default()).unwrap().tls;
            assert_eq!((tls.is_required(), tls.verify()), (is_required, verify), "{query}");
        }
        assert!(SslMode::parse("requires").unwrap_err().contains("verify-full"));
    }
}
