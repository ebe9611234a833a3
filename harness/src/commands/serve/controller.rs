//! Begins and ends the passes of a standing proxy, one at a time.

use std::cell::Cell;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_scenarios::timing::Schedule;
use cotenant_scenarios::{Nobody, Pass, epoch};
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::api::{Refusal, bad};
use super::status::{Claim, Mode, View};
use crate::servers::attach::rpc::{Brief, Caller, Greeting, Link, Request, Word};
use crate::servers::{Models, Services, Stages};
use crate::settings;
use crate::support::error::Failure;
use crate::support::progress;
use crate::trial::context::Workplace;

const TICK: Duration = Duration::from_millis(20);
/// All traffic waits for a check's answers, so one that is silent for this long is dropped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Order {
    Switch(Switch, oneshot::Sender<Result<(), Refusal>>),
    Attach(TcpStream, Claim),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    mode: Mode,
    #[serde(default)]
    scenarios: Vec<String>,
    seed: Option<u64>,
    delay: Option<String>,
}

pub struct Desk<'a> {
    place: &'a Workplace,
    services: &'a Services,
    view: Arc<View>,
    has_spliced: Cell<bool>,
}

/// What the API has switched on, and what its last rehearsal taught.
#[derive(Default)]
struct Programme<'a> {
    current: Option<(Arc<Pass>, Stages<'a>)>,
    models: Models,
    schedule: Arc<Schedule>,
}

impl<'a> Desk<'a> {
    pub fn new(place: &'a Workplace, services: &'a Services) -> Self {
        epoch::age();
        let view = View {
            layout: services.layout(),
            secrets: place.secrets.clone(),
            shows_values: place.settings.shows_values,
            state: Mutex::default(),
        };
        Self { place, services, view: Arc::new(view), has_spliced: Cell::new(false) }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.clone()
    }

    pub fn has_spliced(&self) -> bool {
        self.has_spliced.get()
    }

    /// Returns once a signal has come, and the last pass has been taken back.
    pub async fn work(&self, mut orders: mpsc::Receiver<Order>) {
        let mut programme = Programme::default();
        while let Ok(Some(order)) = self.place.interrupt.guard(async { Ok(orders.recv().await) }).await {
            match order {
                Order::Switch(switch, done) => drop(done.send(self.switch(&mut programme, switch).await)),
                Order::Attach(stream, _claim) => {
                    let _ = self.rest(&mut programme).await;
                    progress::line(
                        "attached",
                        &stream.peer_addr().map(|peer| format!("a check from {}", peer.ip())).unwrap_or_default(),
                    );
                    let _ = self.host(&stream).await;
                    let _ = stream.shutdown(Shutdown::Both);
                    progress::line("detached", "");
                }
            }
        }
        let _ = self.rest(&mut programme).await;
    }

    async fn switch(&self, programme: &mut Programme<'a>, switch: Switch) -> Result<(), Refusal> {
        let settings = &self.place.settings;
        let scenarios = match (switch.mode, &switch.scenarios[..]) {
            (Mode::Scenarios, names @ [_, ..]) => settings::scenarios(names).map_err(bad)?,
            (Mode::Idle | Mode::Rehearsal, []) => vec![],
            _ => return Err(bad("the mode `scenarios` needs a list of them, and no other mode takes one")),
        };
        if scenarios.len() > 1 && !scenarios.iter().all(|scenario| scenario.is_tenancy()) {
            return Err(bad("only `writer` and `flood` can be on together"));
        }
        let delay = switch.delay.map(|text| settings::duration("delay", &text)).transpose().map_err(bad)?;
        settings
            .permits(&scenarios, settings.rules.writes_through)
            .map_err(|failure| Refusal(StatusCode::FORBIDDEN, failure.to_string()))?;
        let unavailable =
            |failure: Failure| Refusal(StatusCode::SERVICE_UNAVAILABLE, self.place.secrets.mask(&failure.to_string()));
        self.rest(programme).await.map_err(unavailable)?;
        if !scenarios.is_empty() && !self.view.state.lock().is_rehearsed {
            return Err(Refusal(
                StatusCode::CONFLICT,
                "the neighbour has nothing to go by. Send traffic in the mode `rehearsal` first".into(),
            ));
        }
        if switch.mode != Mode::Idle {
            let pass = Arc::new(Pass {
                seed: switch.seed.unwrap_or(settings.seed),
                scenarios,
                focus: None,
                only_statement: None,
                only_gate: None,
                counts_rows: false,
                delay: delay.or(settings.delay),
                schedule: programme.schedule.clone(),
                rules: settings.rules.clone(),
                witness: Nobody::witness(),
                journal: Mutex::default(),
            });
            programme.current = Some((pass.clone(), self.begin(&pass, &programme.models).await.map_err(unavailable)?));
        }
        Ok(())
    }

    /// Ends the API's pass, and learns from it if it was a rehearsal.
    async fn rest(&self, programme: &mut Programme<'a>) -> Result<(), Failure> {
        let Some((pass, stages)) = programme.current.take() else { return Ok(()) };
        self.end(&pass, &stages).await;
        if pass.scenarios.is_empty() && pass.journal.lock().traffic > 0 {
            programme.models = stages.lessons().await?.0;
            let timeline = &mut pass.journal.lock().timeline;
            timeline.close(|_| Instant::now());
            programme.schedule = Arc::new(Schedule::of(timeline));
            self.view.state.lock().is_rehearsed = true;
        }
        Ok(())
    }

    async fn begin(&self, pass: &Arc<Pass>, models: &Models) -> Result<Stages<'a>, Failure> {
        self.place.settings.permits(&pass.scenarios, pass.rules.writes_through)?;
        let stages = self.services.begin(pass, models).await?;
        self.view.show(pass);
        let names: Vec<_> = pass.scenarios.iter().map(|scenario| scenario.name()).collect();
        progress::line("mode", &if names.is_empty() { "rehearsal".into() } else { names.join(", ") });
        Ok(stages)
    }

    async fn end(&self, pass: &Pass, stages: &Stages<'_>) {
        stages.end().await;
        self.has_spliced.update(|has| has || pass.journal.lock().records.spliced > 0);
        self.view.state.lock().mode = Mode::Idle;
    }

    /// Runs an attached check's passes until it goes.
    async fn host(&self, stream: &TcpStream) -> io::Result<()> {
        let mut link = Link::new(BufReader::new(stream.try_clone()?))?;
        link.send(&Greeting { age: epoch::age(), layout: self.view.layout.clone() })?;
        loop {
            link.wait_at_most(None)?;
            link = match self.receive(link).await? {
                (link, Request::Pass) => {
                    let (link, brief) = self.receive(link).await?;
                    self.perform(link, brief).await?
                }
                (mut link, Request::Fingerprints(scopes)) => {
                    let prints = self.services.fingerprints(&scopes).await;
                    link.wait_at_most(Some(DELIVERY_TIMEOUT))?;
                    let answer = prints.map_err(|failure| self.place.secrets.mask(&failure.to_string()));
                    tokio::task::spawn_blocking(move || link.send(&answer).map(|()| link)).await??
                }
            };
        }
    }

    /// The proxies go on meanwhile.
    async fn receive<T: DeserializeOwned + Send + 'static>(&self, mut link: Link) -> io::Result<(Link, T)> {
        let waiting = tokio::task::spawn_blocking(move || link.receive().map(|message| (link, message)));
        self.place.interrupt.guard(async { Ok(waiting.await) }).await.map_err(io::Error::other)??
    }

    async fn perform(&self, mut link: Link, (pass, models): Brief) -> io::Result<Link> {
        link.wait_at_most(Some(ANSWER_TIMEOUT))?;
        let caller = Arc::new(Caller(Mutex::default()));
        let pass = Arc::new(Pass { witness: caller.clone(), ..pass });
        let stages = match self.begin(&pass, &models).await {
            Ok(stages) => stages,
            Err(failure) => {
                let (reason, is_usage) =
                    (self.place.secrets.mask(&failure.to_string()), matches!(failure, Failure::Usage(_)));
                return link.send(&Word::Refused { reason, is_usage }).map(|()| link);
            }
        };
        *caller.0.lock() = link.send(&Word::Begun).ok().map(|()| link);
        let held = || pass.journal.lock().held;
        while self.place.interrupt.check().is_ok() && caller.ask(&Word::IsOver(held())) == Some(false) {
            tokio::time::sleep(TICK).await;
        }
        self.end(&pass, &stages).await;
        // A check must not take a pass that was cut short for a whole one.
        self.place.interrupt.check().map_err(io::Error::other)?;
        let lessons = stages.lessons().await.map_err(|failure| self.place.secrets.mask(&failure.to_string()));
        let mut link = caller.0.lock().take().ok_or(io::ErrorKind::BrokenPipe)?;
        let ending = Link::encode(&(&*pass.journal.lock(), lessons))?;
        link.wait_at_most(Some(DELIVERY_TIMEOUT))?;
        tokio::task::spawn_blocking(move || {
            link.send(&Word::Ended).and_then(|()| link.send_encoded(&ending)).map(|()| link)
        })
        .await?
    }
}
