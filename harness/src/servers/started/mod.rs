//! Servers that the suite starts itself, as Testcontainers and embedded brokers are. They are known by their role.
//!
//! ```text
//! connect() ─▶ a listener that is newer than the pass? ─▶ its first bytes ─▶ Postgres or Kafka: a proxy, from now on
//!                       no: untouched                                        anything else: untouched, from now on
//! ```

mod engine;
mod listening;
mod login;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cotenant_proxy::sniff::{Incoming, Protocol, Sniffer};
use cotenant_proxy::{Endpoint, ListenConfig, Upstream, kafka, postgres};
use cotenant_scenarios::{ActiveRun, KafkaStage, ServerKind, StartedPostgresStage, UsageReport};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::capture::{Diversions, Target};
use super::{ListenerFactory, Models};
use crate::address::PostgresAddress;
use crate::report::ServerReport;
use crate::support::environment::Environment;
use listening::Listening;

/// Names them in the rehearsal, and stands for their address in the report.
const ROLE: &str = "started by the suite";
const ENCRYPTED: &str = "The suite started a Postgres that uses TLS, and that server was not proxied. Start it without TLS, \
    or start it beforehand and name it with --postgres.";
const SILENT: &str = "The suite started a server that did not answer cotenant, and that server was not proxied.";
/// Longer than a Postgres is given to take logins.
const LONGEST_PROBE: Duration = Duration::from_secs(15);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// By then, whoever was diverted to a sniffer has connected.
const IDLE_SNIFFER: Duration = Duration::from_secs(2);

/// What lasts over a command.
pub struct Started {
    diversions: Diversions,
    environment: Environment,
    /// Where Unix sockets go.
    directory: PathBuf,
    /// By kind, what has been met so far.
    reports: Mutex<BTreeMap<ServerKind, ServerReport>>,
}

pub struct StartedPass {
    shared: Arc<Shared>,
    _answering: AbortOnDropHandle<()>,
}

struct Shared {
    started: Arc<Started>,
    pass: Arc<ActiveRun>,
    listening: Listening,
    postgres: StartedPostgresStage,
    kafka: KafkaStage,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the inode of the suite's listener, the address that its connections are diverted to.
    sniffers: HashMap<u64, (Target, AbortOnDropHandle<()>)>,
    /// The addresses that have turned out to be something else.
    others: HashSet<Target>,
    engines: Vec<Endpoint>,
    postgres: Vec<Arc<postgres::Proxy>>,
    /// Each with the ports of its brokers.
    clusters: Vec<(Vec<i32>, Arc<kafka::Proxy>)>,
}

/// One listener of the suite's.
struct Newcomer {
    target: Target,
    endpoint: Endpoint,
    inode: u64,
    role: OnceCell<Role>,
}

enum Role {
    Postgres(Arc<postgres::Proxy>),
    Broker(Arc<kafka::Proxy>),
    Other,
}

impl Started {
    /// `None` without `--capture`.
    pub fn of(ListenerFactory { settings, diversions, directory, .. }: &ListenerFactory<'_>) -> Option<Arc<Self>> {
        let (diversions, environment) = (diversions.clone()?, settings.environment.clone());
        Some(Arc::new(Self { diversions, environment, directory: directory.clone(), reports: Mutex::default() }))
    }

    pub fn reports(&self) -> Vec<ServerReport> {
        self.reports.lock().values().cloned().collect()
    }

    pub fn begin(self: &Arc<Self>, pass: &Arc<ActiveRun>, rehearsed: &Models) -> io::Result<StartedPass> {
        let _ = std::fs::remove_file(self.diversions.questions());
        let questions = UnixListener::bind(self.diversions.questions())?;
        let shared = Arc::new(Shared {
            started: self.clone(),
            pass: pass.clone(),
            listening: Listening::from_now(),
            postgres: StartedPostgresStage::new(pass, rehearsed.postgres.get(ROLE).cloned().unwrap_or_default()),
            kafka: KafkaStage::start_without_writing(pass, &rehearsed.kafka.get(ROLE).cloned().unwrap_or_default()),
            state: Mutex::new(State { engines: Vec::from_iter(engine::named(&self.environment)), ..State::default() }),
        });
        let answerer = shared.clone();
        let answering = tokio::spawn(async move {
            loop {
                match questions.accept().await {
                    Ok((supervisor, _)) => drop(answerer.answer(supervisor).await),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                }
            }
        });
        Ok(StartedPass { shared, _answering: AbortOnDropHandle::new(answering) })
    }
}

impl StartedPass {
    pub async fn end(&self) {
        let _ = std::fs::remove_file(self.shared.started.diversions.questions());
        let State { postgres, clusters, .. } = std::mem::take(&mut *self.shared.state.lock());
        for (_, proxy) in &clusters {
            proxy.detach().await;
        }
        self.shared.kafka.end();
        for proxy in postgres {
            proxy.detach().await;
        }
        self.shared.postgres.end().await;
        self.shared.state.lock().clusters = clusters;
    }

    /// Nothing leaks on a server that goes with the run.
    pub fn observe(&self, models: &mut Models, usage_report: &mut UsageReport) {
        let leaks = usage_report.leaks.clone();
        models.postgres.extend(self.shared.postgres.model(usage_report).map(|model| (ROLE.into(), Arc::new(model))));
        if !std::mem::take(&mut self.shared.state.lock().clusters).is_empty() {
            models.kafka.insert(ROLE.into(), Arc::new(self.shared.kafka.model(usage_report)));
        }
        usage_report.leaks = leaks;
    }
}

impl Shared {
    async fn answer(self: &Arc<Self>, mut supervisor: UnixStream) -> io::Result<()> {
        let mut question = vec![];
        supervisor.read_to_end(&mut question).await?;
        let diverted = self.diversion_of(serde_json::from_slice(&question)?);
        supervisor.write_all(&serde_json::to_vec(&diverted)?).await
    }

    fn diversion_of(self: &Arc<Self>, target: Target) -> Option<Target> {
        let state = &mut *self.state.lock();
        let endpoint = match &target {
            _ if state.others.contains(&target) => return None,
            Target::Unix(path) if engine::may_listen_at(path) => {
                state.engines.push(Endpoint::Unix(path.clone()));
                state.others.insert(target);
                return None;
            }
            Target::Unix(path) if path.starts_with(&self.started.directory) => return None,
            Target::Unix(path) => Endpoint::Unix(path.clone()),
            Target::Inet(address) => Endpoint::Tcp { host: address.ip().to_string(), port: address.port() },
        };
        let inode = self.listening.newcomer_at(&target)?;
        if let Some((known, _)) = state.sniffers.get(&inode) {
            return Some(known.clone());
        }
        let (sniffer, bound) = Sniffer::bind(&self.listen_like(&endpoint, "sniffer", inode)).ok()?;
        let (shared, newcomer) = (self.clone(), Arc::new(Newcomer { target, endpoint, inode, role: OnceCell::new() }));
        let accepting = tokio::spawn(async move {
            loop {
                match tokio::time::timeout(IDLE_SNIFFER, sniffer.accept()).await {
                    // A connection that is only relayed may outlast the pass.
                    Ok(Ok(incoming)) => drop(tokio::spawn(shared.clone().serve(newcomer.clone(), incoming))),
                    Ok(Err(_)) => tokio::time::sleep(ACCEPT_RETRY).await,
                    // A suite may open thousands of web servers, and each sniffer costs a descriptor.
                    Err(_) if shared.forget_if_other(&newcomer) => return,
                    Err(_) => {}
                }
            }
        });
        let diverted = Target::all(&bound).pop()?;
        state.sniffers.insert(inode, (diverted.clone(), AbortOnDropHandle::new(accepting)));
        Some(diverted)
    }

    fn forget_if_other(&self, newcomer: &Newcomer) -> bool {
        let state = &mut *self.state.lock();
        state.others.contains(&newcomer.target) && state.sniffers.remove(&newcomer.inode).is_some()
    }

    /// A socket's permissions may be all that guards the server, so what stands in front of it is as private.
    fn listen_like(&self, server: &Endpoint, purpose: &str, inode: u64) -> Endpoint {
        if server.host().is_some() {
            return Endpoint::loopback();
        }
        let path = self.started.directory.join(format!("{purpose}-{inode:x}"));
        let _ = std::fs::remove_file(&path);
        Endpoint::Unix(path)
    }

    async fn serve(self: Arc<Self>, newcomer: Arc<Newcomer>, incoming: Incoming) -> io::Result<()> {
        let (role, incoming) = match newcomer.role.get() {
            Some(role @ (Role::Postgres(_) | Role::Broker(_))) => (role, incoming),
            _ => {
                let sniffed = incoming.sniff(&newcomer.endpoint).await?;
                let find = async || {
                    let role = tokio::time::timeout(LONGEST_PROBE, self.role_of(&newcomer, &sniffed.protocol)).await;
                    role.unwrap_or_else(|_| Some(self.pass_over(SILENT))).ok_or(())
                };
                match newcomer.role.get_or_try_init(find).await {
                    Ok(Role::Other) => {
                        self.state.lock().others.insert(newcomer.target.clone());
                        return sniffed.relay().await;
                    }
                    Ok(role) if sniffed.protocol != Protocol::Unused => (role, sniffed.into_incoming()),
                    _ if sniffed.protocol == Protocol::Unused => return sniffed.relay().await,
                    // The server has closed cotenant's own connection, and the client must not get past the proxy.
                    _ => return Ok(()),
                }
            }
        };
        match role {
            Role::Postgres(proxy) => proxy.serve(incoming),
            Role::Broker(proxy) => proxy.serve(&newcomer.endpoint, incoming),
            Role::Other => {}
        }
        Ok(())
    }

    /// `None` if it is too early to tell.
    async fn role_of(&self, newcomer: &Newcomer, protocol: &Protocol) -> Option<Role> {
        match protocol {
            Protocol::Postgres { user, database } => self.add_postgres(newcomer, user, database).await,
            Protocol::Kafka => self.add_broker(&newcomer.endpoint).await,
            Protocol::EncryptedPostgres => Some(self.pass_over(ENCRYPTED)),
            Protocol::Other => Some(Role::Other),
            Protocol::Unused => None,
        }
    }

    fn pass_over(&self, why: &str) -> Role {
        self.pass.journal.lock().notes.insert(why.into());
        Role::Other
    }

    async fn add_postgres(&self, newcomer: &Newcomer, user: &str, database: &str) -> Option<Role> {
        let (endpoint, user, database) = (newcomer.endpoint.clone(), user.into(), database.into());
        let address =
            PostgresAddress { endpoint, user, database, password: None, options: None, tls: Default::default() };
        let engines = self.state.lock().engines.clone();
        let access = login::find(&address, &engines, &self.started.environment, self.listening.seconds()).await?;
        self.pass.journal.lock().notes.extend(access.obstacle.map(String::from));
        if access.obstacle == Some(login::OLDER_DATA) {
            self.postgres.note_older_data();
        }
        self.report(ServerKind::Postgres, access.version.as_deref().unwrap_or("unknown"));
        let listen = self.listen_like(&newcomer.endpoint, "proxy", newcomer.inode);
        let proxy =
            postgres::Proxy::start(&ListenConfig { listen, ..ListenConfig::default() }, access.server.upstream());
        let proxy = Arc::new(proxy.ok()?);
        proxy.attach(self.postgres.add(access.server, access.obstacle.is_none()));
        self.state.lock().postgres.push(proxy.clone());
        Some(Role::Postgres(proxy))
    }

    async fn add_broker(&self, broker: &Endpoint) -> Option<Role> {
        let mut connection = kafka::Connection::open(&Upstream { endpoint: broker.clone(), tls: None }).await.ok()?;
        let version = match connection.greet().await {
            Ok(version) => version,
            Err(kafka::WireError::Io(_)) => return None,
            Err(_) => return Some(Role::Other),
        };
        let Some(mut ports) = connection.broker_ports().await.ok()? else { return Some(Role::Other) };
        if let Endpoint::Tcp { port, .. } = broker {
            ports.push((*port).into());
        }
        self.report(ServerKind::Kafka, version);
        let clusters = &mut self.state.lock().clusters;
        if let Some((known, proxy)) = clusters.iter_mut().find(|(known, _)| known.iter().any(|it| ports.contains(it))) {
            known.extend(ports);
            return Some(Role::Broker(proxy.clone()));
        }
        let proxy = Arc::new(kafka::Proxy::new(ListenConfig::default(), None, None));
        proxy.attach(Arc::new(self.kafka.clone()));
        clusters.push((ports, proxy.clone()));
        Some(Role::Broker(proxy))
    }

    fn report(&self, kind: ServerKind, version: &str) {
        self.started.reports.lock().entry(kind).or_insert_with(|| {
            crate::support::progress::line(kind.name(), &format!("{version}, {ROLE}"));
            let (kind, version, address) = (kind.name().into(), version.into(), ROLE.into());
            ServerReport { kind, version, address, ephemeral: true, isolation: None, isolation_reason: None }
        });
    }
}
