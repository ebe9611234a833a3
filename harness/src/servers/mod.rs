//! The real servers, the proxies in front of them, and the environment that leads a suite there.

pub mod attach;
mod broker;
pub mod capture;
pub mod ephemeral;
pub mod isolation;
pub mod kafka;
mod listeners;
pub mod postgres;
pub mod proxies;
mod started;
mod topology;
mod trust;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_proxy::kafka::Tap as _;
use cotenant_scenarios::postgres::{Ledger, RoutingTap};
use cotenant_scenarios::{self as scenarios, ActiveRun, RowCleanup, UsageReport};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::address::{self, PostgresAddress};
use crate::report::ServerReport;
use crate::settings::{EPHEMERAL, Source};
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::secrets::Secrets;
use ephemeral::daemon::Daemon;
use isolation::fingerprint::Fingerprint;
use isolation::fingerprint::{Fingerprints, Scopes};
use kafka::Kafka;
use postgres::Postgres;
use started::{Started, StartedPass};

pub use listeners::ListenerFactory;
pub use topology::{Routing, Topology};
pub use trust::Trust;

/// A service that stays connected is taken to have finished with its last foreign record after this long without
/// traffic, or after `LULL_TRIES` such waits.
const LULL: Duration = Duration::from_millis(250);
const LULL_TRIES: usize = 12;

pub struct Servers {
    postgres: Vec<Postgres>,
    kafka: Vec<Kafka>,
    /// Under `--capture`.
    started: Option<Arc<Started>>,
    /// Why a server that the environment names was left out.
    pub absence: Option<Failure>,
    ledger: Arc<Mutex<Ledger>>,
    authority: Option<Vec<u8>>,
    is_standing: bool,
}

/// What a rehearsal showed, by server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Models {
    pub postgres: BTreeMap<String, Arc<scenarios::postgres::Model>>,
    pub kafka: BTreeMap<String, Arc<scenarios::kafka::Model>>,
}

/// The servers during one pass.
pub struct LocalPass<'a> {
    pass: Arc<ActiveRun>,
    is_standing: bool,
    postgres: Vec<(&'a Postgres, scenarios::PostgresStage)>,
    kafka: Vec<(&'a Kafka, scenarios::KafkaStage)>,
    started: Option<StartedPass>,
}

impl Servers {
    /// Starts what is ephemeral, makes sure that every server can be used, and opens the proxies.
    pub async fn start(
        listeners: &ListenerFactory<'_>,
        mut ledger: Ledger,
        secrets: &mut Secrets,
    ) -> Result<Self, Failure> {
        ledger.strike(|entry| entry.server == EPHEMERAL).map_err(Failure::blocked("cannot write the ledger"))?;
        let ledger = Arc::new(Mutex::new(ledger));
        let mut postgres = Vec::<Postgres>::new();
        let (mut kafka, mut absence) = (vec![], None);
        for (number, source) in listeners.settings.postgres.iter().enumerate() {
            let started = Postgres::start(source, number, listeners, &ledger).await;
            let Some(server) = unless_optional(started, source, &mut absence)? else { continue };
            let PostgresAddress { endpoint, user, password, database, .. } = &server.route.address;
            password.iter().for_each(|password| secrets.add(password, &[user, database]));
            if postgres.iter().all(|other| !address::is_same_server(&other.route.address.endpoint, endpoint)) {
                postgres.push(server);
            }
        }
        for (number, source) in listeners.settings.kafka.iter().enumerate() {
            kafka.extend(unless_optional(Kafka::start(source, number, listeners).await, source, &mut absence)?);
        }
        let offers_tls = postgres.iter().any(|it| it.route.offers_tls) || kafka.iter().any(|it| it.route.offers_tls);
        let authority = if offers_tls { listeners.authority.certificate().map(Vec::from) } else { None };
        let (started, is_standing) = (Started::of(listeners), listeners.settings.is_standing);
        Ok(Self { postgres, kafka, started, absence, ledger, authority, is_standing })
    }

    /// Further proxies in front of the same Postgres servers. A job writes only to copies and to databases that its run
    /// created, so its ledger need not outlast it.
    pub fn for_job(&self, listeners: &ListenerFactory<'_>) -> Result<Self, Failure> {
        let ledger = Arc::new(Mutex::new(Ledger::in_memory()));
        let postgres = self.postgres.iter().enumerate().map(|(at, server)| server.for_job(at, listeners, &ledger));
        let postgres = postgres.collect::<Result<_, _>>()?;
        let authority = self.authority.as_ref().and(listeners.authority.certificate().map(Vec::from));
        let started = Started::of(listeners);
        Ok(Self { postgres, kafka: vec![], started, absence: None, ledger, authority, is_standing: false })
    }

    pub fn topology(&self) -> Topology {
        Topology {
            postgres: self.postgres.iter().map(|server| server.route.clone()).collect(),
            kafka: self.kafka.iter().map(|cluster| cluster.route.clone()).collect(),
            authority: self.authority.clone(),
            servers: self.describe(),
            identity: self.identity(),
        }
    }

    /// Closes cotenant's own connections.
    pub fn disconnect(&self) {
        self.postgres.iter().for_each(|server| server.state.disconnect());
    }

    pub fn connections(&self) -> usize {
        self.postgres
            .iter()
            .map(|it| it.proxy.connections())
            .chain(self.kafka.iter().map(|it| it.proxy.connections()))
            .sum()
    }

    /// Removes every foreign row in the ledger, and names those that are on other servers.
    pub async fn sweep(&self) -> RowCleanup {
        let mut cleanup = RowCleanup::of(self.ledger.lock().entries());
        for server in &self.postgres {
            cleanup.merge(server.state.sweep().await);
        }
        let mut elsewhere: BTreeMap<String, usize> = BTreeMap::new();
        for entry in self
            .ledger
            .lock()
            .entries()
            .iter()
            .filter(|entry| self.postgres.iter().all(|server| server.state.server.id != entry.server))
        {
            *elsewhere.entry(entry.server.clone()).or_default() += 1;
        }
        cleanup.left_behind.extend(
            elsewhere.iter().map(|(server, count)| {
                format!("{count} on {server}: run `cotenant clean --postgres` with that server")
            }),
        );
        cleanup
    }

    /// Those that the suite has been seen to start.
    pub fn started(&self) -> Vec<ServerReport> {
        self.started.iter().flat_map(|started| started.reports()).collect()
    }

    fn describe(&self) -> Vec<ServerReport> {
        let report = |kind: &str, version: &str, address: String, ephemeral: &Option<Daemon>| ServerReport {
            kind: kind.into(),
            version: version.into(),
            address,
            ephemeral: ephemeral.is_some(),
            isolation: None,
            isolation_reason: None,
        };
        let postgres = self
            .postgres
            .iter()
            .map(|it| report("postgres", &it.version, it.route.address.endpoint.to_string(), &it.ephemeral));
        postgres
            .chain(self.kafka.iter().map(|it| report("kafka", it.version, it.route.address.to_string(), &it.ephemeral)))
            .collect()
    }

    /// The throwaway servers, by kind.
    pub fn daemons(&self) -> impl Iterator<Item = (&str, &Daemon)> {
        let postgres = self.postgres.iter().filter_map(|server| Some(("postgres", server.ephemeral.as_ref()?)));
        postgres.chain(self.kafka.iter().filter_map(|cluster| Some(("kafka", cluster.ephemeral.as_ref()?))))
    }

    pub fn postgres(&self) -> &[Postgres] {
        &self.postgres
    }

    pub fn kafka(&self) -> &[Kafka] {
        &self.kafka
    }

    /// While `work` runs, the Postgres proxies redirect clients to the copies and do nothing else.
    pub async fn routing_only<T>(&self, work: impl Future<Output = T>) -> T {
        self.postgres.iter().for_each(|server| server.proxy.attach(Arc::new(RoutingTap(server.state.clone()))));
        let result = work.await;
        for server in &self.postgres {
            server.proxy.detach().await;
        }
        result
    }

    pub async fn fingerprints(&self, scopes: &Scopes) -> Result<Fingerprints, Failure> {
        let mut fingerprints = Fingerprints::new();
        for server in self.postgres.iter().filter(|server| server.ephemeral.is_none()) {
            let Some((id, scope)) = scopes.get_key_value(&server.state.server.id) else { continue };
            let fingerprint = Fingerprint::take(&server.state, scope).await;
            fingerprints.insert(id.clone(), fingerprint.map_err(|error| server.failure(&error))?);
        }
        Ok(fingerprints)
    }

    fn identity(&self) -> Option<Vec<String>> {
        let postgres = self
            .postgres
            .iter()
            .map(|server| (server.state.server.id != EPHEMERAL).then(|| server.route.address.url_without_password()));
        postgres.chain(self.kafka.iter().map(|cluster| Some(cluster.id.clone()).filter(|id| id != EPHEMERAL))).collect()
    }

    pub async fn begin(&self, pass: &Arc<ActiveRun>, rehearsed: &Models) -> Result<LocalPass<'_>, Failure> {
        let absence = self.absence.iter().map(|why| format!("A server that the environment names was left out: {why}"));
        pass.journal.lock().notes.extend(absence);
        let started = self.started.as_ref().map(|started| started.begin(pass, rehearsed)).transpose();
        let started = started.map_err(Failure::blocked("cannot prepare --capture"))?;
        let mut local_pass =
            LocalPass { pass: pass.clone(), is_standing: self.is_standing, postgres: vec![], kafka: vec![], started };
        for server in &self.postgres {
            let model = rehearsed.postgres.get(&server.state.server.id).cloned().unwrap_or_default();
            local_pass
                .postgres
                .push((server, server.state.start_pass(pass, &model).await.map_err(|error| server.failure(&error))?));
        }
        // The taps are attached only now, so that a failure above leaves no scenario running.
        local_pass.postgres.iter().for_each(|(server, server_pass)| server.proxy.attach(server_pass.tap()));
        for cluster in &self.kafka {
            let server_pass =
                scenarios::KafkaStage::start(pass, &rehearsed.kafka.get(&cluster.id).cloned().unwrap_or_default());
            cluster.proxy.attach(Arc::new(server_pass.clone()));
            local_pass.kafka.push((cluster, server_pass));
        }
        Ok(local_pass)
    }
}

/// `None` for a server that cannot be used, and that the command can do without.
fn unless_optional<T, Address>(
    server: Result<T, Failure>,
    source: &Source<Address>,
    absence: &mut Option<Failure>,
) -> Result<Option<T>, Failure> {
    match (server, source) {
        (Err(failure @ Failure::Blocked(_)), Source::Optional(_)) => {
            progress::line("left out", &failure.to_string());
            *absence = Some(failure);
            Ok(None)
        }
        (server, _) => server.map(Some),
    }
}

impl LocalPass<'_> {
    /// Detaches the proxies from the pass, and removes the foreign data.
    pub async fn end(&self) {
        if let Some(started) = &self.started {
            started.end().await;
        }
        for (cluster, server_pass) in &self.kafka {
            cluster.proxy.detach().await;
            server_pass.end();
            for topic in server_pass.created_topics() {
                if !cluster.delete_topic(&topic).await {
                    server_pass.closed(format!("The topic {topic}, which stood for a twin's, could not be deleted."));
                }
            }
        }
        if self.is_standing && !self.postgres.is_empty() && self.pass.journal.lock().records.spliced > 0 {
            self.wait_for_a_lull().await;
        }
        for (server, server_pass) in &self.postgres {
            server.proxy.detach().await;
            server_pass.end().await;
        }
    }

    /// Waits for traffic to stop, so that the rows which a service derives are still seen, and removed.
    async fn wait_for_a_lull(&self) {
        for _ in 0..LULL_TRIES {
            let before = self.pass.journal.lock().traffic;
            tokio::time::sleep(LULL).await;
            if self.pass.journal.lock().traffic == before {
                return;
            }
        }
    }

    /// What the pass showed. It also proves that the servers are still there.
    pub async fn observations(&self) -> Result<(Models, UsageReport), Failure> {
        let mut models = Models::default();
        let mut usage_report = UsageReport::default();
        for (server, server_pass) in &self.postgres {
            let model = server_pass.model(&mut usage_report).await.map_err(|error| server.failure(&error))?;
            models.postgres.insert(server.state.server.id.clone(), Arc::new(model));
            // Under `serve`, the next pass may be a long way off.
            if self.is_standing {
                server.state.disconnect();
            }
        }
        for (cluster, server_pass) in &self.kafka {
            cluster.preflight().await?;
            models.kafka.insert(cluster.id.clone(), Arc::new(server_pass.model(&mut usage_report)));
        }
        self.started.iter().for_each(|started| started.observe(&mut models, &mut usage_report));
        Ok((models, usage_report))
    }
}
