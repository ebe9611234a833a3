//! The real servers, the proxies in front of them, and the environment that leads a suite there.

mod cache;
mod daemon;
pub mod ephemeral_kafka;
mod ephemeral_postgres;
pub mod kafka;
pub mod postgres;
mod postgres_binaries;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use cotenant_proxy::kafka::Tap as _;
use cotenant_scenarios::postgres::Ledger;
use cotenant_scenarios::{self as scenarios, Footprint, Pass, Receipt, Scenario};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::address::{self, PostgresAddress, Route};
use crate::environment::Environment;
use crate::exit::Failure;
use crate::report::ServerReport;
use crate::secrets::Secrets;
use crate::settings::{EPHEMERAL, Settings};
use daemon::Daemon;
use kafka::Kafka;
use postgres::Postgres;

pub struct Services {
    postgres: Vec<Postgres>,
    kafka: Vec<Kafka>,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// For the suite.
    ThroughProxy,
    /// For the reset command.
    Direct,
}

/// What a rehearsal showed, by server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Models {
    pub postgres: BTreeMap<String, Arc<scenarios::postgres::Model>>,
    pub kafka: BTreeMap<String, Arc<scenarios::kafka::Model>>,
}

/// The services during one pass.
pub struct Stages<'a> {
    postgres: Vec<(&'a Postgres, scenarios::postgres::Stage)>,
    kafka: Vec<(&'a Kafka, scenarios::kafka::Stage)>,
}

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
        let mut services = Self { postgres: vec![], kafka: vec![], ledger: Arc::new(Mutex::new(ledger)) };
        for (number, source) in settings.postgres.iter().enumerate() {
            let server = Postgres::start(source, settings, &services.ledger, &scratch.join(number.to_string())).await?;
            server
                .address
                .password
                .iter()
                .for_each(|password| secrets.add(password, &[&server.address.user, &server.address.database]));
            if services
                .postgres
                .iter()
                .all(|other| !address::is_same_server(&other.address.endpoint, &server.address.endpoint))
            {
                services.postgres.push(server);
            }
        }
        for source in &settings.kafka {
            services.kafka.push(Kafka::start(source, settings).await?);
        }
        Ok(services)
    }

    /// The environment that leads to the servers, and the variables that were rewritten to make it.
    pub fn environment(&self, original: &Environment, way: Way) -> (Environment, Vec<String>) {
        let is_direct = way == Way::Direct;
        let postgres = |server: &Postgres| {
            if is_direct { server.address.endpoint.clone() } else { server.proxy.address().clone() }
        };
        let kafka = |cluster: &Kafka| if is_direct { cluster.address.clone() } else { cluster.proxied.clone() };
        let routes = self.postgres.iter().map(|server| Route { from: server.known_as.clone(), to: postgres(server) });
        let routes: Vec<_> =
            routes.chain(self.kafka.iter().flat_map(|cluster| cluster.routes(&kafka(cluster)))).collect();
        let (mut environment, rewritten) = address::rewrite(original, &routes);
        if let Some(first) = self.postgres.first() {
            PostgresAddress { endpoint: postgres(first), ..first.address.clone() }.fill_in(&mut environment);
        }
        if let Some(first) = self.kafka.first() {
            kafka(first).fill_in(&mut environment);
        }
        (environment, rewritten)
    }

    /// Removes every foreign row in the ledger, and names those that are on other servers.
    pub async fn sweep(&self) -> Receipt {
        let mut receipt = Receipt::of(self.ledger.lock().entries());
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

    pub fn describe(&self) -> Vec<ServerReport> {
        let report = |kind: &str, version: &str, address: String, ephemeral: &Option<Daemon>| ServerReport {
            kind: kind.into(),
            version: version.into(),
            address,
            ephemeral: ephemeral.is_some(),
        };
        let postgres = self
            .postgres
            .iter()
            .map(|it| report("postgres", &it.version, it.address.endpoint.to_string(), &it.ephemeral));
        postgres
            .chain(self.kafka.iter().map(|it| report("kafka", it.version, it.address.to_string(), &it.ephemeral)))
            .collect()
    }

    /// The throwaway servers, by kind.
    pub fn daemons(&self) -> impl Iterator<Item = (&str, &Daemon)> {
        let postgres = self.postgres.iter().filter_map(|server| Some(("postgres", server.ephemeral.as_ref()?)));
        postgres.chain(self.kafka.iter().filter_map(|cluster| Some(("kafka", cluster.ephemeral.as_ref()?))))
    }

    /// There is at most one throwaway Postgres, and it comes first.
    pub fn first_postgres(&self) -> Option<&Postgres> {
        self.postgres.first()
    }

    /// Identifies the servers, unless one is new each time.
    pub fn identity(&self) -> Option<Vec<String>> {
        let postgres = self
            .postgres
            .iter()
            .map(|server| (server.site.server.id != EPHEMERAL).then(|| server.address.url_without_password()));
        postgres.chain(self.kafka.iter().map(|cluster| Some(cluster.id.clone()).filter(|id| id != EPHEMERAL))).collect()
    }

    pub async fn begin(&self, pass: &Arc<Pass>, rehearsed: &Models) -> Result<Stages<'_>, Failure> {
        let mut stages = Stages { postgres: vec![], kafka: vec![] };
        for server in &self.postgres {
            let model = rehearsed.postgres.get(&server.site.server.id).cloned().unwrap_or_default();
            let stage = server.site.begin(pass, &model).await.map_err(|error| server.failure(&error))?;
            server.proxy.attach(stage.tap());
            stages.postgres.push((server, stage));
        }
        for cluster in &self.kafka {
            let stage =
                scenarios::kafka::Stage::begin(pass, &rehearsed.kafka.get(&cluster.id).cloned().unwrap_or_default());
            cluster.proxy.attach(Arc::new(stage.clone()));
            stages.kafka.push((cluster, stage));
        }
        Ok(stages)
    }
}

impl Stages<'_> {
    /// Cuts the suite off and takes back what was put in.
    pub async fn end(&self) {
        for (cluster, stage) in &self.kafka {
            cluster.proxy.detach().await;
            stage.end();
            for topic in stage.twin_topics() {
                if !cluster.delete_topic(&topic).await {
                    stage.closed(format!("The topic {topic}, which stood for a twin's, could not be deleted."));
                }
            }
        }
        for (server, stage) in &self.postgres {
            server.proxy.detach().await;
            stage.end().await;
        }
    }

    /// What the pass showed. It also proves that the servers are still there.
    pub async fn models(&self, footprint: &mut Footprint) -> Result<Models, Failure> {
        let mut models = Models::default();
        for (server, stage) in &self.postgres {
            let model = stage.model(footprint).await.map_err(|error| server.failure(&error))?;
            models.postgres.insert(server.site.server.id.clone(), Arc::new(model));
        }
        for (cluster, stage) in &self.kafka {
            cluster.preflight().await?;
            models.kafka.insert(cluster.id.clone(), Arc::new(stage.model(footprint)));
        }
        Ok(models)
    }
}

impl Models {
    /// Whether the suite uses anything that a scenario could crowd or reorder.
    pub fn have_work_for(&self, scenario: Scenario) -> bool {
        match scenario {
            Scenario::Writer => self.postgres.values().any(|model| model.uses_a_standing_table()),
            Scenario::Flood => self.kafka.values().any(|model| model.uses_a_standing_topic()),
            Scenario::Shuffle => {
                self.postgres.values().any(|model| model.has_open_order())
                    || self.kafka.values().any(|model| model.uses_several_partitions())
            }
            Scenario::History => self.have_work_for(Scenario::Writer) || self.have_work_for(Scenario::Flood),
            Scenario::Twin => {
                self.have_work_for(Scenario::Writer) || self.kafka.values().any(|model| model.takes_names())
            }
            Scenario::Slow | Scenario::LateJoin => false,
        }
    }
}
