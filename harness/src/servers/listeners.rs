//! The listener and TLS settings that all the proxies of one command share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cotenant_proxy::tls::{Authority, Identity};
use cotenant_proxy::{Endpoint, ListenConfig};

use super::capture::Diversions;
use crate::address;
use crate::settings::Settings;
use crate::support::error::Failure;
use crate::support::progress;

pub struct ListenerFactory<'a> {
    pub settings: &'a Settings,
    pub authority: Arc<Authority>,
    pub diversions: Option<Diversions>,
    /// Where the proxies' Unix sockets go.
    pub directory: PathBuf,
}

impl<'a> ListenerFactory<'a> {
    pub fn new(settings: &'a Settings, directory: &Path, diversions: Option<Diversions>) -> Result<Self, Failure> {
        let authority = match settings.network.tls_cert.as_deref().zip(settings.network.tls_key.as_deref()) {
            Some((certificate, key)) => {
                Authority::given(Identity::read(certificate, key).map_err(Failure::usage("--tls-cert"))?)
            }
            None => Authority::generate().map_err(Failure::blocked("cannot make a certificate"))?,
        };
        Ok(Self { settings, authority: Arc::new(authority), diversions, directory: directory.into() })
    }

    /// `aliases` are the hosts that the suite knows the server by.
    pub fn listen_config<'h>(
        &self,
        listen: Endpoint,
        has_tls: bool,
        aliases: impl Iterator<Item = &'h str>,
    ) -> ListenConfig {
        if !address::is_loopback(&listen) {
            progress::line("warning", &format!("whoever reaches {listen} reaches the server, as if from this machine"));
        }
        ListenConfig {
            listen,
            advertised_host: self.settings.network.advertise.clone(),
            authority: (has_tls || self.settings.network.tls_cert.is_some()).then(|| self.authority.clone()),
            aliases: aliases.map(String::from).collect(),
            is_standing: self.settings.is_standing,
        }
    }
}
