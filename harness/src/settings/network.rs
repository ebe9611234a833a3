//! The settings for how a suite reaches the proxies, and how the proxies reach the servers.

use std::path::PathBuf;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkOptions {
    /// Linux: also proxy hard-coded addresses, and servers that the suite starts itself
    #[arg(long)]
    pub capture: bool,
    /// Pin a proxy's port; KIND is postgres or kafka; repeatable [default: any free one, on loopback]
    #[arg(long, value_name = "[KIND=][HOST:]PORT")]
    pub listen: Vec<String>,
    /// The name by which clients reach the proxies, if not the address that they listen on
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// Use the proxies of the `cotenant serve` whose API is here
    #[arg(long, value_name = "HOST:PORT")]
    pub attach: Option<String>,
    /// A Kafka client's properties, for TLS and SASL [default: from KAFKA_* variables]
    #[arg(long, value_name = "FILE")]
    pub kafka_config: Option<PathBuf>,
    /// A certificate for the proxies to show, in PEM [default: from an authority made for the run]
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
}

impl NetworkOptions {
    pub fn or(self, other: Self) -> Self {
        Self {
            capture: self.capture || other.capture,
            listen: if self.listen.is_empty() { other.listen } else { self.listen },
            advertise: self.advertise.or(other.advertise),
            attach: self.attach.or(other.attach),
            kafka_config: self.kafka_config.or(other.kafka_config),
            tls_cert: self.tls_cert.or(other.tls_cert),
            tls_key: self.tls_key.or(other.tls_key),
        }
    }
}
