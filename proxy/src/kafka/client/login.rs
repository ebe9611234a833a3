//! SASL for cotenant's own connections. A client's login passes through the proxy untouched.

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};

use crate::kafka::{Connection, WireError};

#[derive(Clone)]
pub struct Login {
    pub mechanism: String,
    pub user: String,
    pub password: String,
}

impl Login {
    pub const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
}

impl Connection {
    pub async fn log_in(&mut self, Login { mechanism, user, password }: &Login) -> Result<(), WireError> {
        let failed = |reason: &dyn std::fmt::Display| {
            WireError::Login(format!("user {user} cannot log in with {mechanism}: {reason}"))
        };
        let offer = self.ask(1, &SaslHandshakeRequest::default().with_mechanism(mechanism.clone().into())).await?;
        if offer.error_code != 0 {
            let offered: Vec<_> = offer.mechanisms.iter().map(|name| name.as_str()).collect();
            return Err(failed(&format!(
                "the listener offers {}",
                if offered.is_empty() { "no SASL".into() } else { offered.join(", ") }
            )));
        }
        let config =
            SASLConfig::with_credentials(None, user.clone(), password.clone()).map_err(|error| failed(&error))?;
        let name = Mechname::parse(mechanism.as_bytes()).map_err(|error| failed(&error))?;
        let mut session = SASLClient::new(config).start_suggested(&[name]).map_err(|error| failed(&error))?;
        let mut challenge = None;
        loop {
            let mut token = vec![];
            let state = session.step(challenge.as_deref(), &mut token).map_err(|error| failed(&error))?;
            if state.has_sent_message() {
                let reply = self.ask(0, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
                if reply.error_code != 0 {
                    return Err(failed(&reply.error_message.unwrap_or_default().as_str()));
                }
                challenge = Some(reply.auth_bytes);
            }
            if state.is_finished() {
                return Ok(());
            }
        }
    }
}
