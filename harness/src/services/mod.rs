//! The real servers, the proxies in front of them, and the environment that leads a suite there.

mod cache;
mod daemon;
mod ephemeral_postgres;
mod postgres;
mod postgres_binaries;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use cotenant_scenarios::postgres::{Ledger, Model, Stage};
use cotenant_scenarios::{Pass, Receipt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::address::{self, Route};
use crate::environment::Environment;
use crate::exit::Failure;
use crate::progress;
use crate::secrets::Secrets;
use crate::settings::{EPHEMERAL, Settings};
use postgres::Postgres;

pub struct Services {
    postgres: Vec<Postgres>,
    ledger: Arc<Mutex<Ledger>>,
    /// The suite's environment, which leads through the proxies.
    pub proxied: Environment,
    /// The reset command's, which leads to the servers themselves.
    pub direct: Environment,
    /// The variables that named a server and now name its proxy.
    pub rewritten: Vec<String>,
}

/// What a rehearsal showed, by server.
#[derive(Default, Serialize, Deserialize)]
pub struct Models {
    pub postgres: BTreeMap<String, Arc<Model>>,
}

/// The services during one pass.
pub struct Stages<'a>(Vec<(&'a Postgres, Stage)>);

impl Services {
    /// Starts what is ephemeral, makes sure that every server can be used, and opens the proxies.
    /// Sockets go in `scratch`.
    pub async fn start(
        settings: &Settings,
        mut ledger: Ledger,
        scratch: &Path,
        secrets: &mut Secrets,
    ) -> Result<Self, Failure> {
        ledger.strike(|entry| entry.server == EPHEMERAL).map_err(Failure::blocked("cannot write the ledger"))?;
        let ledger = Arc::new(Mutex::new(ledger));
        let mut postgres: Vec<Postgres> = vec![];
        for source in &settings.postgres {
            let server = Postgres::start(source, settings, &ledger, &scratch.join(postgres.len().to_string())).await?;
            server
                .address
                .password
                .iter()
                .for_each(|password| secrets.add(password, &[&server.address.user, &server.address.database]));
            if postgres.iter().all(|other| !address::is_same_server(&other.address.endpoint, &server.address.endpoint))
            {
                postgres.push(server);
            }
        }
        let leading_to = |destination: fn(&Postgres) -> &cotenant_proxy::Endpoint| {
            let routes: Vec<_> = postgres
                .iter()
                .map(|server| Route { from: server.known_as.clone(), to: destination(server).clone() })
                .collect();
            let (mut environment, rewritten) = address::rewrite(&settings.environment, &routes);
            if let Some(first) = postgres.first() {
                address::PostgresAddress { endpoint: destination(first).clone(), ..first.address.clone() }
                    .fill_in(&mut environment);
            }
            (environment, rewritten)
        };
        let (proxied, rewritten) = leading_to(|server| server.proxy.address());
        let (direct, _) = leading_to(|server| &server.address.endpoint);
        if !rewritten.is_empty() {
            progress::line("rewrote", &rewritten.join(", "));
        }
        Ok(Self { postgres, ledger, proxied, direct, rewritten })
    }

    /// Removes every foreign row in the ledger, and names those that are on other servers.
    pub async fn sweep(&self) -> Receipt {
        let mut receipt = Receipt::default();
        for server in &self.postgres {
            receipt.merge(server.site.sweep().await);
        }
        let mut elsewhere: BTreeMap<String, usize> = BTreeMap::new();
        for entry in self
            .ledger
            .lock()
            .entries()
            .iter()
            .filter(|entry| self.postgres.iter().all(|server| server.site.server.id != entry.server))
        {
            *elsewhere.entry(entry.server.clone()).or_default() += 1;
        }
        receipt.left_behind.extend(
            elsewhere.iter().map(|(server, count)| {
                format!("{count} on {server}: run `cotenant clean --postgres` with that server")
            }),
        );
        receipt
    }

    /// Identifies the servers, unless one is new each time.
    pub fn identity(&self) -> Option<Vec<String>> {
        self.postgres
            .iter()
            .map(|server| (server.site.server.id != EPHEMERAL).then(|| server.address.url_without_password()))
            .collect()
    }

    pub async fn begin(&self, pass: &Arc<Pass>, rehearsed: &Models) -> Result<Stages<'_>, Failure> {
        let mut stages = vec![];
        for server in &self.postgres {
            let model = rehearsed.postgres.get(&server.site.server.id).cloned().unwrap_or_default();
            let stage = server.site.begin(pass, &model).await.map_err(|error| server.failure(&error))?;
            server.proxy.attach(stage.tap());
            stages.push((server, stage));
        }
        Ok(Stages(stages))
    }
}

impl Stages<'_> {
    /// Cuts the suite off and takes back what was put in.
    pub async fn end(&self) {
        for (server, stage) in &self.0 {
            server.proxy.detach().await;
            stage.end().await;
        }
    }

    /// What the pass showed. It also proves that the servers are still there.
    pub async fn models(&self) -> Result<Models, Failure> {
        let mut models = Models::default();
        for (server, stage) in &self.0 {
            let model = stage.model().await.map_err(|error| server.failure(&error))?;
            models.postgres.insert(server.site.server.id.clone(), Arc::new(model));
        }
        Ok(models)
    }
}
