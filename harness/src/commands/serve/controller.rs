//! Begins and ends the passes of `cotenant serve`, one at a time.

use std::cell::Cell;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_scenarios::timing::{Schedule, TimingRequest};
use cotenant_scenarios::{ActiveRun, CommonSpec, NoTracker, RunSpec, epoch};
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::refusal::{Refusal, bad};
use super::status::{AttachGuard, Mode, Status};
use crate::servers::attach::rpc::{Channel, Greeting, PassSpec, RemoteTracker, Request, ServeMessage};
use crate::servers::{LocalPass, Models, Servers};
use crate::settings;
use crate::settings::faults::FaultOptions;
use crate::support::error::Failure;
use crate::support::progress;
use crate::trial::context::Context;

const TICK: Duration = Duration::from_millis(20);
/// All traffic waits for a check's answers, so one that is silent for this long is dropped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

pub enum ControlRequest {
    Switch(Switch, oneshot::Sender<Result<(), Refusal>>),
    Attach(TcpStream, AttachGuard),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    mode: Mode,
    #[serde(default)]
    scenarios: Vec<String>,
    #[serde(default)]
    slow: Vec<String>,
    #[serde(default)]
    crowd: Vec<String>,
    #[serde(default)]
    fail: Vec<String>,
    #[serde(default)]
    duplicate: Vec<String>,
    #[serde(default)]
    cut: Vec<String>,
    seed: Option<u64>,
    delay: Option<String>,
}

pub struct Controller<'a> {
    context: &'a Context,
    servers: &'a Servers,
    status: Arc<Status>,
    has_spliced: Cell<bool>,
}

/// The pass that the API has switched on, and what was learned in the last rehearsal.
#[derive(Default)]
struct ModeState<'a> {
    current: Option<(Arc<ActiveRun>, LocalPass<'a>)>,
    models: Models,
    schedule: Arc<Schedule>,
}

impl<'a> Controller<'a> {
    pub fn new(context: &'a Context, servers: &'a Servers) -> Self {
        epoch::age();
        let status = Status {
            topology: servers.topology(),
            secrets: context.secrets.clone(),
            shows_values: context.settings.shows_values,
            state: Mutex::default(),
        };
        Self { context, servers, status: Arc::new(status), has_spliced: Cell::new(false) }
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.clone()
    }

    pub fn has_spliced(&self) -> bool {
        self.has_spliced.get()
    }

    /// Handles requests until a signal arrives, then ends the current pass.
    pub async fn work(&self, mut requests: mpsc::Receiver<ControlRequest>) {
        let mut state = ModeState::default();
        while let Ok(Some(control)) = self.context.interrupt.guard(async { Ok(requests.recv().await) }).await {
            match control {
                ControlRequest::Switch(switch, done) => drop(done.send(self.switch(&mut state, switch).await)),
                ControlRequest::Attach(stream, _guard) => {
                    let _ = self.end_current_pass(&mut state).await;
                    progress::line(
                        "attached",
                        &stream.peer_addr().map(|peer| format!("a check from {}", peer.ip())).unwrap_or_default(),
                    );
                    let _ = self.serve_attached_check(&stream).await;
                    let _ = stream.shutdown(Shutdown::Both);
                    progress::line("detached", "");
                }
            }
        }
        let _ = self.end_current_pass(&mut state).await;
    }

    async fn switch(&self, state: &mut ModeState<'a>, switch: Switch) -> Result<(), Refusal> {
        let settings = &self.context.settings;
        let Switch { slow, crowd, fail, duplicate, cut, .. } = switch;
        let faults = FaultOptions { slow, crowd, fail, duplicate, cut }.parse().map_err(bad)?;
        let is_on_demand = switch.mode == Mode::Faults;
        if faults.0.is_empty() == is_on_demand {
            return Err(bad(
                "the mode `faults` needs `slow`, `crowd`, `fail`, `duplicate` or `cut`, and no other mode takes them",
            ));
        }
        let scenarios = match (switch.mode, &switch.scenarios[..]) {
            (Mode::Scenarios, names @ [_, ..]) => settings::scenarios(names).map_err(bad)?,
            (Mode::Idle | Mode::Rehearsal | Mode::Faults, []) => faults.scenarios(),
            _ => return Err(bad("the mode `scenarios` needs a list of them, and no other mode takes one")),
        };
        if !is_on_demand && scenarios.len() > 1 && !scenarios.iter().all(|scenario| scenario.shares_a_pass) {
            return Err(bad("only `writer`, `flood` and `shuffle` can be on together"));
        }
        if !is_on_demand && let Some(scenario) = scenarios.iter().find(|it| it.only_tries_the_application()) {
            return Err(bad(format!("`{scenario}` takes several runs of a suite, so it is for `cotenant check`")));
        }
        let delay = switch.delay.map(|text| settings::duration("delay", &text)).transpose().map_err(bad)?;
        settings
            .permits(&scenarios, settings.rules.writes_through)
            .map_err(|failure| Refusal(StatusCode::FORBIDDEN, failure.to_string()))?;
        let unavailable = |failure: Failure| {
            Refusal(StatusCode::SERVICE_UNAVAILABLE, self.context.secrets.mask(&failure.to_string()))
        };
        self.end_current_pass(state).await.map_err(unavailable)?;
        // Foreign rows go into the real database, where it takes a rehearsal to keep the older ones safe.
        let needs_rehearsal = scenarios.iter().any(|scenario| !is_on_demand || scenario.adds_rows.is_some());
        if needs_rehearsal && !self.status.state.lock().is_rehearsed {
            return Err(Refusal(
                StatusCode::CONFLICT,
                "the neighbour has nothing to go by. Send traffic in the mode `rehearsal` first".into(),
            ));
        }
        if switch.mode != Mode::Idle {
            let common = CommonSpec {
                seed: switch.seed.unwrap_or(settings.seed),
                scenarios,
                rules: settings.rules.clone(),
                faults: is_on_demand.then_some(faults),
                ..CommonSpec::default()
            };
            let schedule = if is_on_demand { Arc::default() } else { state.schedule.clone() };
            let timing = TimingRequest { schedule, delay: delay.or(settings.delay), ..TimingRequest::default() };
            let pass = ActiveRun::new(RunSpec { common, timing, ..RunSpec::default() }, Arc::new(NoTracker));
            state.current = Some((pass.clone(), self.begin(&pass, &state.models).await.map_err(unavailable)?));
        }
        Ok(())
    }

    /// Ends the API's pass, and learns from it if it was a rehearsal.
    async fn end_current_pass(&self, state: &mut ModeState<'a>) -> Result<(), Failure> {
        let Some((pass, local_pass)) = state.current.take() else { return Ok(()) };
        self.end(&pass, &local_pass).await;
        if pass.scenarios.is_empty() && pass.journal.lock().traffic > 0 {
            state.models = local_pass.observations().await?.0;
            let mut timeline = pass.take_timeline();
            timeline.close(|_| Instant::now());
            state.schedule = Arc::new(Schedule::of(&timeline, state.models.postgres.values().map(Arc::as_ref)));
            self.status.state.lock().is_rehearsed = true;
        }
        Ok(())
    }

    async fn begin(&self, pass: &Arc<ActiveRun>, models: &Models) -> Result<LocalPass<'a>, Failure> {
        self.context.settings.permits(&pass.scenarios, pass.rules.writes_through)?;
        let local_pass = self.servers.begin(pass, models).await?;
        self.status.show(pass);
        let names: Vec<_> = pass.scenarios.iter().map(|scenario| scenario.name).collect();
        progress::line("mode", &if names.is_empty() { "rehearsal".into() } else { names.join(", ") });
        Ok(local_pass)
    }

    async fn end(&self, pass: &ActiveRun, local_pass: &LocalPass<'_>) {
        local_pass.end().await;
        self.has_spliced.update(|has| has || pass.journal.lock().records.spliced > 0);
        self.status.state.lock().mode = Mode::Idle;
    }

    /// Runs an attached check's passes until it goes.
    async fn serve_attached_check(&self, stream: &TcpStream) -> io::Result<()> {
        let mut channel = Channel::new(BufReader::new(stream.try_clone()?))?;
        channel.send(&Greeting { age: epoch::age(), topology: self.status.topology.clone() })?;
        loop {
            channel.wait_at_most(None)?;
            channel = match self.receive(channel).await? {
                (channel, Request::Pass) => {
                    let (channel, spec) = self.receive(channel).await?;
                    self.run_attached_pass(channel, spec).await?
                }
                (mut channel, Request::Fingerprints(scopes)) => {
                    let fingerprints = self.servers.fingerprints(&scopes).await;
                    channel.wait_at_most(Some(DELIVERY_TIMEOUT))?;
                    let answer = fingerprints.map_err(|failure| self.context.secrets.mask(&failure.to_string()));
                    tokio::task::spawn_blocking(move || channel.send(&answer).map(|()| channel)).await??
                }
            };
        }
    }

    /// Waits for a message on another thread, so that the proxies keep running.
    async fn receive<T: DeserializeOwned + Send + 'static>(&self, mut channel: Channel) -> io::Result<(Channel, T)> {
        let waiting = tokio::task::spawn_blocking(move || channel.receive().map(|message| (channel, message)));
        self.context.interrupt.guard(async { Ok(waiting.await) }).await.map_err(io::Error::other)??
    }

    async fn run_attached_pass(&self, mut channel: Channel, spec: PassSpec) -> io::Result<Channel> {
        let (spec, models) = spec;
        channel.wait_at_most(Some(ANSWER_TIMEOUT))?;
        let tracker = Arc::new(RemoteTracker(Mutex::default()));
        let pass = ActiveRun::new(spec, tracker.clone());
        let local_pass = match self.begin(&pass, &models).await {
            Ok(local_pass) => local_pass,
            Err(failure) => {
                let reason = self.context.secrets.mask(&failure.to_string());
                let is_usage = matches!(failure, Failure::Usage(_));
                return channel.send(&ServeMessage::Refused { reason, is_usage }).map(|()| channel);
            }
        };
        *tracker.0.lock() = channel.send(&ServeMessage::Begun).ok().map(|()| channel);
        let held = || pass.journal.lock().held;
        while self.context.interrupt.check().is_ok() && tracker.ask(&ServeMessage::IsOver(held())) == Some(false) {
            tokio::time::sleep(TICK).await;
        }
        self.end(&pass, &local_pass).await;
        // The check must not mistake an interrupted pass for a complete one.
        self.context.interrupt.check().map_err(io::Error::other)?;
        let observations =
            local_pass.observations().await.map_err(|failure| self.context.secrets.mask(&failure.to_string()));
        let mut channel = tracker.0.lock().take().ok_or(io::ErrorKind::BrokenPipe)?;
        let log = pass.take_log();
        let ending = Channel::encode(&(&log, observations))?;
        // The API goes on showing the pass.
        pass.set_log(log);
        channel.wait_at_most(Some(DELIVERY_TIMEOUT))?;
        tokio::task::spawn_blocking(move || {
            channel.send(&ServeMessage::Ended).and_then(|()| channel.send_encoded(&ending)).map(|()| channel)
        })
        .await?
    }
}
