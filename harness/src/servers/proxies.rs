//! The proxies that a lab works with: its own, or those of a `cotenant serve`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cotenant_scenarios::postgres::Ledger;
use cotenant_scenarios::{Footprint, Pass};

use super::attach::{Attachment, RemotePass};
use super::capture::Capture;
use super::isolation::fingerprint::{Fingerprint, Scope};
use super::{Fronts, Layout, Models, Services, Stages, Trust, Way};
use crate::address::{PostgresAddress, is_this_machine, rewrite_services};
use crate::report;
use crate::settings::Settings;
use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::secrets::Secrets;

/// Both are by server.
pub type Scopes = BTreeMap<String, Scope>;
pub type Fingerprints = BTreeMap<String, Fingerprint>;

pub struct Venue {
    proxies: Proxies,
    pub layout: Layout,
    pub trust: Option<Trust>,
    capture: Option<Capture>,
    /// Copies of libpq's service file, each with the way that it leads.
    service_files: Vec<(Way, PathBuf)>,
}

enum Proxies {
    Own(Services),
    Attached(Attachment),
}

/// A pass that is under way.
pub enum Performance<'a> {
    Own(Stages<'a>),
    Attached(RemotePass),
}

impl Venue {
    /// Its files go in `scratch`.
    pub async fn open(
        settings: &mut Settings,
        secrets: &mut Secrets,
        ledger: Ledger,
        scratch: &Path,
    ) -> Result<Self, Failure> {
        let capture = if settings.reach.capture { Some(Capture::start(scratch).await?) } else { None };
        let (proxies, layout) = match settings.reach.attach.clone() {
            Some(api) => Self::attach(settings, secrets, &api).await?,
            None => {
                let fronts = Fronts::new(
                    settings,
                    scratch,
                    capture.as_ref().map(|capture| capture.diversions(Way::ThroughProxy)),
                )?;
                let services = Services::start(&fronts, ledger, secrets).await?;
                let layout = services.layout();
                (Proxies::Own(services), layout)
            }
        };
        let trust = Trust::of(&layout, &settings.environment, scratch)
            .map_err(Failure::blocked("cannot write the proxies' certificate"))?;
        if let Some(capture) = &capture {
            for way in Way::ALL {
                let (diversions, routes) = (capture.diversions(way), layout.routes(way, None));
                routes
                    .iter()
                    .try_for_each(|route| diversions.add(&route.from, &route.to))
                    .map_err(Failure::blocked("cannot prepare --capture"))?;
            }
            let captured: Vec<_> =
                layout.routes(Way::Direct, None).iter().map(|route| route.from.to_string()).collect();
            progress::line("capturing", &captured.join(", "));
        }
        let mut service_files = vec![];
        for way in Way::ALL {
            if let Some(text) = rewrite_services(&settings.environment, &layout.routes(way, trust.as_ref())) {
                let path = scratch.join(format!("services-{way:?}.conf"));
                std::fs::write(&path, text).map_err(Failure::blocked("cannot write a service file"))?;
                service_files.push((way, path));
            }
        }
        Ok(Self { proxies, layout, trust, capture, service_files })
    }

    async fn attach(settings: &mut Settings, secrets: &mut Secrets, api: &str) -> Result<(Proxies, Layout), Failure> {
        let (attachment, mut layout) = Attachment::open(api, &settings.environment).await?;
        if let Some(host) = attachment.api.host().filter(|_| !is_this_machine(&attachment.api)) {
            layout.seen_from_afar(host);
        }
        settings.fit_scenarios_to(!layout.postgres.is_empty(), !layout.kafka.is_empty())?;
        // A standing proxy tells no password.
        for server in &mut layout.postgres {
            let (known, proxied) =
                (&server.known_as, PostgresAddress { endpoint: server.proxy.clone(), ..server.known_as.clone() });
            server.address.password =
                [known, &proxied].iter().find_map(|address| address.find_password(&settings.environment));
            server.address.password.iter().for_each(|password| secrets.add(password, &[&known.user, &known.database]));
        }
        for report::ServerReport { kind, version, address, .. } in &layout.servers {
            progress::line(kind, &format!("{version} at {address}, through {}", attachment.api));
        }
        Ok((Proxies::Attached(attachment), layout))
    }

    pub fn own(&self) -> Option<&Services> {
        if let Proxies::Own(services) = &self.proxies { Some(services) } else { None }
    }

    /// Also returns the variables that were rewritten.
    pub fn environment(&self, original: &Environment, way: Way) -> (Environment, Vec<String>) {
        let way = self.feasible(way);
        let (mut environment, mut rewritten) = self.layout.environment(original, way, self.trust.as_ref());
        if let Some((_, path)) = self.service_files.iter().find(|(leads, _)| *leads == way) {
            environment.set("PGSERVICEFILE", path.to_string_lossy());
            rewritten.push("PGSERVICEFILE".into());
        }
        (environment, rewritten)
    }

    pub fn captured(&self, command: &[String], way: Way) -> Vec<String> {
        self.capture.as_ref().map_or_else(|| command.into(), |capture| capture.wrap(command, self.feasible(way)))
    }

    /// The servers behind a standing proxy may be out of this machine's reach.
    fn feasible(&self, way: Way) -> Way {
        if self.own().is_some() { way } else { Way::ThroughProxy }
    }

    /// Of the real databases. Those of a throwaway server are nobody's data.
    pub async fn fingerprints(&self, scopes: &Scopes) -> Result<Fingerprints, Failure> {
        match &self.proxies {
            Proxies::Own(services) => services.fingerprints(scopes).await,
            Proxies::Attached(attachment) => attachment.fingerprints(scopes).await,
        }
    }

    pub async fn begin(&self, pass: &Arc<Pass>, rehearsed: &Models) -> Result<Performance<'_>, Failure> {
        match &self.proxies {
            Proxies::Own(services) => services.begin(pass, rehearsed).await.map(Performance::Own),
            Proxies::Attached(attachment) => attachment.begin(pass, rehearsed).await.map(Performance::Attached),
        }
    }
}

impl Performance<'_> {
    /// Takes back what was put in, and completes the pass's journal.
    pub async fn end(&mut self) {
        match self {
            Self::Own(stages) => stages.end().await,
            Self::Attached(pass) => pass.end().await,
        }
    }

    pub async fn lessons(self) -> Result<(Models, Footprint), Failure> {
        match self {
            Self::Own(stages) => stages.lessons().await,
            Self::Attached(pass) => pass.lessons(),
        }
    }
}
