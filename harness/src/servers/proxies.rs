//! The proxies that a lab works with: its own, or those of a `cotenant serve`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cotenant_scenarios::postgres::Ledger;
use cotenant_scenarios::{ActiveRun, UsageReport};

use super::attach::{Attachment, RemotePass};
use super::capture::Capture;
use super::isolation::fingerprint::{Fingerprints, Scopes};
use super::{ListenerFactory, LocalPass, Models, Routing, Servers, Topology, Trust};
use crate::address::{PostgresAddress, is_this_machine, rewrite_services};
use crate::report;
use crate::settings::Settings;
use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::secrets::Secrets;

pub struct Proxies {
    host: Host,
    pub topology: Topology,
    pub trust: Option<Trust>,
    capture: Option<Capture>,
    /// Copies of libpq's service file, each with the routing that it was rewritten for.
    service_files: Vec<(Routing, PathBuf)>,
}

enum Host {
    Own(Servers),
    Attached(Attachment),
}

/// A pass that is under way.
pub enum RunningPass<'a> {
    Own(LocalPass<'a>),
    Attached(RemotePass),
}

impl Proxies {
    /// Its files go in `scratch`.
    pub async fn open(
        settings: &mut Settings,
        secrets: &mut Secrets,
        ledger: Ledger,
        scratch: &Path,
    ) -> Result<Self, Failure> {
        let capture = start_capture(settings, scratch).await?;
        let (host, topology) = match settings.network.attach.clone() {
            Some(api) => Self::attach(settings, secrets, &api).await?,
            None => {
                let listeners = ListenerFactory::new(
                    settings,
                    scratch,
                    capture.as_ref().map(|capture| capture.diversions(Routing::ThroughProxy)),
                )?;
                let servers = Servers::start(&listeners, ledger, secrets).await?;
                let topology = servers.topology();
                (Host::Own(servers), topology)
            }
        };
        if capture.is_some() {
            let captured: Vec<_> =
                topology.routes(Routing::Direct, None).iter().map(|route| route.from.to_string()).collect();
            progress::line("capturing", &[captured, vec!["servers that the suite starts".into()]].concat().join(", "));
        }
        Self::with_routes(host, topology, capture, settings, scratch)
    }

    /// Further proxies in front of the same Postgres servers.
    pub async fn for_job(&self, settings: &Settings, scratch: &Path) -> Result<Self, Failure> {
        let own = self.own().ok_or_else(|| Failure::Internal("an attached check has no jobs".into()))?;
        let capture = start_capture(settings, scratch).await?;
        let diversions = capture.as_ref().map(|capture| capture.diversions(Routing::ThroughProxy));
        let servers = own.for_job(&ListenerFactory::new(settings, scratch, diversions)?)?;
        let topology = servers.topology();
        Self::with_routes(Host::Own(servers), topology, capture, settings, scratch)
    }

    /// Prepares what leads a suite to the proxies of `topology`.
    fn with_routes(
        host: Host,
        topology: Topology,
        capture: Option<Capture>,
        settings: &Settings,
        scratch: &Path,
    ) -> Result<Self, Failure> {
        let trust = topology
            .trust(&settings.environment, scratch)
            .map_err(Failure::blocked("cannot write the proxies' certificate"))?;
        if let Some(capture) = &capture {
            for routing in Routing::ALL {
                let (diversions, routes) = (capture.diversions(routing), topology.routes(routing, None));
                routes
                    .iter()
                    .try_for_each(|route| diversions.add(&route.from, &route.to))
                    .map_err(Failure::blocked("cannot prepare --capture"))?;
            }
        }
        let mut service_files = vec![];
        for routing in Routing::ALL {
            if let Some(text) = rewrite_services(&settings.environment, &topology.routes(routing, trust.as_ref())) {
                let path = scratch.join(format!("services-{routing:?}.conf"));
                std::fs::write(&path, text).map_err(Failure::blocked("cannot write a service file"))?;
                service_files.push((routing, path));
            }
        }
        Ok(Self { host, topology, trust, capture, service_files })
    }

    async fn attach(settings: &mut Settings, secrets: &mut Secrets, api: &str) -> Result<(Host, Topology), Failure> {
        let (attachment, mut topology) = Attachment::open(api, &settings.environment).await?;
        if !is_this_machine(&attachment.api)
            && let Some(api_host) = attachment.api.host()
        {
            topology.seen_from_afar(api_host);
        }
        settings.fit_scenarios_to(!topology.postgres.is_empty(), !topology.kafka.is_empty())?;
        // `serve` does not send passwords, so they are looked up here.
        for server in &mut topology.postgres {
            let known = &server.known_as;
            let proxied = PostgresAddress { endpoint: server.proxy.clone(), ..known.clone() };
            server.address.password =
                [known, &proxied].iter().find_map(|address| address.find_password(&settings.environment));
            server.address.password.iter().for_each(|password| secrets.add(password, &[&known.user, &known.database]));
        }
        for report::ServerReport { kind, version, address, .. } in &topology.servers {
            progress::line(kind, &format!("{version} at {address}, through {}", attachment.api));
        }
        Ok((Host::Attached(attachment), topology))
    }

    pub fn own(&self) -> Option<&Servers> {
        if let Host::Own(servers) = &self.host { Some(servers) } else { None }
    }

    /// The environment that leads to the servers by `routing`, and the variables that were rewritten to make it.
    pub fn environment(&self, original: &Environment, routing: Routing) -> (Environment, Vec<String>) {
        let routing = self.feasible(routing);
        let (mut environment, mut rewritten) = self.topology.environment(original, routing, self.trust.as_ref());
        if let Some((_, path)) = self.service_files.iter().find(|(leads, _)| *leads == routing) {
            environment.set("PGSERVICEFILE", path.to_string_lossy());
            rewritten.push("PGSERVICEFILE".into());
        }
        (environment, rewritten)
    }

    pub fn captured(&self, command: &[String], routing: Routing) -> Vec<String> {
        self.capture.as_ref().map_or_else(|| command.into(), |capture| capture.wrap(command, self.feasible(routing)))
    }

    /// An attached check always goes through the proxies, since it may not be able to reach the servers itself.
    fn feasible(&self, routing: Routing) -> Routing {
        if self.own().is_some() { routing } else { Routing::ThroughProxy }
    }

    /// The fingerprints of the real databases. Throwaway servers are left out, since they hold no user data.
    pub async fn fingerprints(&self, scopes: &Scopes) -> Result<Fingerprints, Failure> {
        match &self.host {
            Host::Own(servers) => servers.fingerprints(scopes).await,
            Host::Attached(attachment) => attachment.fingerprints(scopes).await,
        }
    }

    pub async fn begin(&self, pass: &Arc<ActiveRun>, rehearsed: &Models) -> Result<RunningPass<'_>, Failure> {
        match &self.host {
            Host::Own(servers) => servers.begin(pass, rehearsed).await.map(RunningPass::Own),
            Host::Attached(attachment) => attachment.begin(pass, rehearsed).await.map(RunningPass::Attached),
        }
    }
}

async fn start_capture(settings: &Settings, scratch: &Path) -> Result<Option<Capture>, Failure> {
    if settings.network.capture { Capture::start(scratch).await.map(Some) } else { Ok(None) }
}

impl RunningPass<'_> {
    /// Removes the foreign data, and completes the pass's journal.
    pub async fn end(&mut self) {
        match self {
            Self::Own(local_pass) => local_pass.end().await,
            Self::Attached(pass) => pass.end().await,
        }
    }

    pub async fn observations(self) -> Result<(Models, UsageReport), Failure> {
        match self {
            Self::Own(local_pass) => local_pass.observations().await,
            Self::Attached(pass) => pass.observations(),
        }
    }
}
