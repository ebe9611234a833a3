//! `cotenant serve`: long-running proxies, which stay up between passes.
//!
//! ```text
//! HTTP ─▶ api ─▶ controller ─▶ servers     the controller runs one pass at a time
//!                    ▲
//!       check ─▶ attachment                an attached check decides the passes, and tells which test is running
//! ```

mod api;
mod auth;
mod controller;
mod refusal;
mod status;

use std::path::PathBuf;

use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::address::bindable;
use crate::settings::options::Options;
use crate::settings::{Settings, Source, TOKEN_VARIABLE};
use crate::support::error::{Exit, Failure};
use crate::support::progress;
use crate::support::text::{count, show};
use crate::trial::context::Context;
use crate::trial::lab::Lab;
use auth::Auth;
use controller::Controller;

/// It differs from a check's default, since a check may attach from the same directory.
const DEFAULT_OUT: &str = "cotenant.serve";

pub async fn serve(api: &str, options: Options) -> Result<Exit, Failure> {
    let settings = settings(options)?;
    let address = bindable(api).map_err(Failure::usage("--api"))?;
    let auth = Auth::new(&address, settings.environment.get(TOKEN_VARIABLE))?;
    let listener = TcpListener::bind(address.to_string())
        .await
        .map_err(Failure::blocked(format!("cannot listen on {address}")))?;
    let mut context = Context::open(settings)?;
    context.start_debug_log()?;
    let outcome = Lab::with(&mut context, async |lab| run_until_stopped(lab, listener, auth).await).await;
    outcome.map_err(|failure| failure.masked(&context.secrets))
}

fn settings(options: Options) -> Result<Settings, Failure> {
    if !options.scenario.is_empty() || options.network.capture || options.network.attach.is_some() {
        return Err(Failure::Usage("`serve` takes no --scenario, --capture or --attach. Its API and the checks that attach choose the scenarios".into()));
    }
    let out = options.out.clone().or(Some(PathBuf::from(DEFAULT_OUT)));
    let mut settings = Settings::unchecked(Options { out, scenario: vec!["none".into()], ..options }, vec![])?;
    // The config file may be the one that the checks use.
    settings.is_standing = true;
    settings.network.attach = None;
    settings.network.capture = false;
    if let Some(Source::Ephemeral { replaces }) = settings.postgres.first()
        && replaces.as_ref().is_none_or(|address| address.password.is_none())
        && settings.environment.get("PGPASSWORD").is_none()
    {
        return Err(Failure::Usage(
            "services need to know a throwaway server's password, so choose one in PGPASSWORD".into(),
        ));
    }
    settings.check().map(|()| settings)
}

async fn run_until_stopped(lab: &Lab<'_>, listener: TcpListener, auth: Auth) -> Result<Exit, Failure> {
    let servers = lab.proxies.own().ok_or_else(|| Failure::Internal("`serve` is attached".into()))?;
    let topology = &lab.proxies.topology;
    let out = &lab.context.out;
    topology
        .postgres
        .iter()
        .for_each(|server| progress::line("listening", &format!("for Postgres at {}", server.proxy)));
    topology.kafka.iter().for_each(|cluster| progress::line("listening", &format!("for Kafka at {}", cluster.proxied)));
    if let Some(trust) = &lab.proxies.trust {
        out.write(
            "ca.pem",
            &std::fs::read_to_string(&trust.own).map_err(Failure::blocked("cannot read the certificate"))?,
        )?;
        progress::line("authority", &format!("in {}, for clients that verify", out.file("ca.pem").display()));
    }
    let api = listener.local_addr().map_err(Failure::blocked("cannot listen"))?;
    let (requests, received) = mpsc::channel(16);
    let controller = Controller::new(lab.context, servers);
    let status = controller.status();
    show(&format!("Ready. The API is at http://{api}\n"));
    tokio::select! {
        () = api::serve(listener, auth, requests, status) => {}
        () = controller.work(received) => {}
    }
    let cleanup = servers.sweep().await;
    cleanup.left_behind.iter().for_each(|rows| progress::line("left", &format!("foreign rows, {rows}")));
    if controller.has_spliced() && servers.connections() > 0 {
        let open = count(servers.connections(), "connection");
        progress::line(
            "warning",
            &format!("{open} still open. Restart the consumers: the offsets that they hold count foreign records"),
        );
    }
    Ok(if cleanup.left_behind.is_empty() { Exit::Clean } else { Exit::Blocked })
}
