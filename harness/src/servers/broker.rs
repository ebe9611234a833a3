//! The first words with a Kafka broker.

use std::time::Duration;

use cotenant_proxy::Upstream;
use cotenant_proxy::kafka::{Connection, Login, WireError};

pub const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects and logs in. Also returns the broker's release.
pub async fn open(broker: &Upstream, login: Option<&Login>) -> Result<(Connection, &'static str), WireError> {
    let mut connection = Connection::open(broker).await?;
    let version = connection.greet().await?;
    if let Some(login) = login {
        connection.log_in(login).await?;
    }
    Ok((connection, version))
}

pub async fn greet(broker: &Upstream, login: Option<&Login>) -> Result<&'static str, WireError> {
    let opened = tokio::time::timeout(GREETING_TIMEOUT, open(broker, login)).await;
    Ok(opened.map_err(|_| std::io::Error::other(format!("no answer within {GREETING_TIMEOUT:?}")))??.1)
}
