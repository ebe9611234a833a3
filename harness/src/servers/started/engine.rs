//! Asks a container engine for the login of the Postgres whose port it has published.

use std::path::Path;
use std::time::Duration;

use cotenant_proxy::Endpoint;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use crate::address::{self, split_host};
use crate::support::environment::Environment;

const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: u64 = 16 << 20;
/// The variables for a user and its password, in the official image and in Bitnami's.
const LOGINS: [[&str; 2]; 2] = [["POSTGRES_USER", "POSTGRES_PASSWORD"], ["POSTGRESQL_USERNAME", "POSTGRESQL_PASSWORD"]];

/// The engine that the environment names, if it is on this machine.
pub fn named(environment: &Environment) -> Option<Endpoint> {
    let engine = match environment.get("DOCKER_HOST")?.split_once("://")? {
        ("unix", path) => Endpoint::Unix(path.into()),
        (_, address) => {
            let (host, port) = split_host(address.trim_end_matches('/'));
            Endpoint::Tcp { host: host.into(), port: port?.parse().ok()? }
        }
    };
    Some(engine).filter(address::is_loopback)
}

/// Whether a socket that the suite has dialled is worth asking.
pub fn may_listen_at(path: &Path) -> bool {
    path.file_name().is_some_and(|name| ["docker", "podman"].iter().any(|it| name.to_string_lossy().contains(it)))
}

/// The users and passwords that the container was started with.
pub async fn logins(engine: &Endpoint, port: u16) -> Option<Vec<(String, String)>> {
    let containers = get(engine, "/containers/json").await?;
    let publishes = |it: &&Value| it["Ports"].as_array().into_iter().flatten().any(|it| it["PublicPort"] == port);
    let id = containers.as_array()?.iter().find(publishes)?["Id"].as_str()?;
    let container = get(engine, &format!("/containers/{}/json", crate::support::text::percent_encoded(id))).await?;
    let variables = container["Config"]["Env"].as_array()?.iter().filter_map(|it| it.as_str()?.split_once('='));
    let variables: Environment = variables.collect();
    let login = |[user, password]: &[&str; 2]| {
        Some((variables.get(user).unwrap_or("postgres").into(), variables.get(password)?.into()))
    };
    Some(LOGINS.iter().filter_map(login).collect())
}

async fn get(engine: &Endpoint, path: &str) -> Option<Value> {
    let asking = async {
        match engine {
            Endpoint::Unix(socket) => exchange(UnixStream::connect(socket).await.ok()?, path).await,
            Endpoint::Tcp { host, port } => exchange(TcpStream::connect((&**host, *port)).await.ok()?, path).await,
        }
    };
    tokio::time::timeout(TIMEOUT, asking).await.ok()?
}

/// In HTTP/1.0 the answer comes in one piece, and ends with the connection.
async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, path: &str) -> Option<Value> {
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await.ok()?;
    let mut answer = String::new();
    stream.take(LONGEST_ANSWER).read_to_string(&mut answer).await.ok()?;
    serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()
}
