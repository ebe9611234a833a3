//! A throwaway Apache Kafka on loopback: one node that is both broker and controller.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use cotenant_proxy::{Endpoint, Upstream};
use nix::sys::signal::Signal;

use super::cache::{self, output_of};
use super::daemon::{Daemon, free_port};
use crate::address::KafkaAddress;
use crate::servers::broker::greet;
use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::progress::Step;

const VERSION: &str = "4.3.1";
const OLDEST_JAVA: u32 = 17;
/// These favour a quick start over throughput.
const JAVA_OPTIONS: [&str; 5] =
    ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir=."];

pub async fn start(environment: &Environment) -> Result<(KafkaAddress, Daemon), Failure> {
    let Tools { java, jars } = Tools::find(environment).await?;
    let _step = Step::start("kafka", "starting a throwaway broker", true);
    let mut daemon = Daemon::new(&std::env::temp_dir(), Signal::SIGKILL)?;
    let (port, controller_port) = (free_port()?, free_port()?);
    let properties = include_str!("kafka.properties")
        .replace("{port}", &port.to_string())
        .replace("{controller_port}", &controller_port.to_string());
    std::fs::write(daemon.directory().join("server.properties"), properties)
        .map_err(Failure::blocked("cannot prepare a directory for Kafka"))?;
    let class = |name: &str| {
        let mut command = Command::new(&java);
        command.args(JAVA_OPTIONS).arg("-cp").arg(jars.join("*")).arg(name);
        command
    };
    let cluster_id = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>());
    daemon
        .run(class("kafka.tools.StorageTool").args([
            "format",
            "--config=server.properties",
            &format!("--cluster-id={cluster_id}"),
        ]))
        .await?;
    let broker = Upstream { endpoint: Endpoint::Tcp { host: "127.0.0.1".into(), port }, tls: None };
    daemon.serve(class("kafka.Kafka").arg("server.properties"), async || greet(&broker, None).await.is_ok()).await?;
    Ok((KafkaAddress::of(vec![broker.endpoint]), daemon))
}

pub struct Tools {
    java: PathBuf,
    jars: PathBuf,
}

impl Tools {
    pub async fn find(environment: &Environment) -> Result<Self, Failure> {
        let on_path = |program: &str| which::which_in(program, environment.get("PATH"), ".").ok();
        let java = environment
            .get("JAVA_HOME")
            .map(|home| Path::new(home).join("bin/java"))
            .filter(|java| java.exists())
            .or_else(|| on_path("java"));
        let missing = |what: &str| {
            Failure::Blocked(format!(
                "a throwaway Kafka needs Java {OLDEST_JAVA} or later, and {what}. Install it, or set JAVA_HOME"
            ))
        };
        let java = java.ok_or_else(|| missing("there is no `java` on PATH"))?;
        // Java 8 fails on this spelling of the flag.
        let banner = output_of(tokio::process::Command::new(&java).arg("--version")).await.unwrap_or_default();
        if banner
            .split(|c: char| !c.is_ascii_digit())
            .find_map(|digits| digits.parse::<u32>().ok())
            .is_none_or(|major| major < OLDEST_JAVA)
        {
            return Err(missing(&format!("{} is not", java.display())));
        }

        let script = ["kafka-server-start.sh", "kafka-server-start"]
            .into_iter()
            .find_map(|script| on_path(script)?.canonicalize().ok());
        let homes = environment
            .get("KAFKA_HOME")
            .and_then(|home| std::path::absolute(home).ok())
            .into_iter()
            .chain(script.and_then(|script| Some(script.ancestors().nth(2)?.into())));
        let mut installed =
            homes.flat_map(|home| [home.join("libs"), home.join("libexec/libs")]).filter(|libs| libs.is_dir());
        let jars = match installed.next() {
            Some(jars) if environment.get(cache::IGNORE_INSTALLED).is_none() => jars,
            _ => {
                cache::provide(&format!("kafka-{VERSION}"), environment, async |directory| {
                    fetch(on_path("mvn"), directory).await
                })
                .await?
            }
        };
        Ok(Self { java, jars })
    }
}

async fn fetch(maven: Option<PathBuf>, directory: &Path) -> Result<(), String> {
    let maven = maven.ok_or("Kafka is not installed, and there is no `mvn` on PATH to fetch its jars with. Install Maven, or set KAFKA_HOME")?;
    let pom = directory.join("pom.xml");
    let written = std::fs::create_dir_all(directory)
        .and_then(|()| std::fs::write(&pom, include_str!("kafka-pom.xml").replace("{version}", VERSION)));
    written.map_err(|error| format!("cannot write {}: {error}", pom.display()))?;
    let mut copy = tokio::process::Command::new(maven);
    copy.args([
        "--quiet",
        "--batch-mode",
        "dependency:copy-dependencies",
        "-DincludeScope=runtime",
        "-DoutputDirectory=.",
    ])
    .current_dir(directory);
    output_of(&mut copy).await.map(drop)
}
