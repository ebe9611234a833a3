//! What the API shows: the mode, and what was injected in the latest pass.

use std::sync::Arc;

use cotenant_scenarios::postgres::without_values;
use cotenant_scenarios::{ActiveRun, Skip, TraceEventKind, without_rejected_value};
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::refusal::Refusal;
use crate::servers::Topology;
use crate::support::secrets::Secrets;

const EVENTS_PER_REPLY: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Idle,
    Rehearsal,
    Scenarios,
    Faults,
}

pub struct Status {
    pub topology: Topology,
    pub secrets: Secrets,
    pub shows_values: bool,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub mode: Mode,
    pub is_rehearsed: bool,
    is_attached: bool,
    /// The latest pass. It is kept after it ends, so that its counts can be read.
    pass: Option<Arc<ActiveRun>>,
    /// How many events the earlier passes had, so that event ids keep rising.
    earlier_events: u64,
}

/// Held while a check is attached. Only one can be at a time.
pub struct AttachGuard(Arc<Status>);

impl Drop for AttachGuard {
    fn drop(&mut self) {
        self.0.state.lock().is_attached = false;
    }
}

impl Status {
    pub fn check_is_free(&self) -> Result<(), Refusal> {
        if self.state.lock().is_attached {
            Err(Refusal(StatusCode::CONFLICT, "a check is attached; wait for it to end".into()))
        } else {
            Ok(())
        }
    }

    pub fn try_attach(self: &Arc<Self>) -> Result<AttachGuard, Refusal> {
        self.check_is_free()?;
        self.state.lock().is_attached = true;
        Ok(AttachGuard(self.clone()))
    }

    pub fn show(&self, pass: &Arc<ActiveRun>) {
        let mut state = self.state.lock();
        state.mode = match pass.faults() {
            Some(_) => Mode::Faults,
            _ if pass.is_quiet() => Mode::Rehearsal,
            _ => Mode::Scenarios,
        };
        if let Some(earlier) = state.pass.replace(pass.clone()) {
            let trace = &earlier.journal.lock().trace;
            state.earlier_events += trace.dropped + trace.events().count() as u64;
        }
    }

    pub fn status(&self) -> Value {
        let state = self.state.lock();
        let postgres = self.topology.postgres.iter().map(|server| server.proxy.to_string());
        let proxies = postgres.chain(self.topology.kafka.iter().map(|cluster| cluster.proxied.to_string()));
        let servers: Vec<_> = self.topology.servers.iter().zip(proxies).map(|(server, proxy)| {
            json!({ "kind": server.kind, "version": server.version, "address": server.address, "proxy": proxy })
        }).collect();
        self.masked(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "mode": state.mode,
            "is_rehearsed": state.is_rehearsed,
            "is_attached": state.is_attached,
            "servers": servers,
            "pass": state.pass.as_deref().map(counts),
        }))
    }

    pub fn events(&self, after: u64) -> Value {
        let state = self.state.lock();
        let Some(pass) = &state.pass else { return json!({ "events": [] }) };
        let trace = &pass.journal.lock().trace;
        let numbered = (state.earlier_events + trace.dropped + 1..).zip(trace.events());
        let events = numbered.filter(|(id, _)| *id > after).take(EVENTS_PER_REPLY).map(|(id, event)| {
            let is_private = event.kind == TraceEventKind::Statement && !self.shows_values;
            json!({
                "id": id,
                "kind": event.kind,
                "text": if is_private { without_values(&event.text) } else { event.text.to_string() },
                "connection": event.connection,
                "tests": event.tests,
                "age_ms": event.start.elapsed().as_millis() as u64,
                "duration_ms": event.duration.as_secs_f64() * 1000.0,
            })
        });
        self.masked(json!({ "events": events.collect::<Vec<_>>() }))
    }

    fn masked(&self, value: Value) -> Value {
        self.secrets.mask_all(&value).unwrap_or_default()
    }
}

fn counts(pass: &ActiveRun) -> Value {
    let journal = pass.journal.lock();
    let injections = journal
        .injected
        .iter()
        .map(|((_, resource, _), it)| json!({ "resource": resource, "scenario": it.scenario, "count": it.count }));
    let skipped = journal.skips.iter().map(|(Skip { resource, reason }, count)| {
        json!({ "resource": resource, "reason": without_rejected_value(reason), "count": count })
    });
    let never_fired = pass.faults().into_iter().flat_map(|faults| faults.never_fired(&journal)).map(|it| &it.target);
    json!({
        "scenarios": pass.scenarios,
        "never_fired": never_fired.collect::<Vec<_>>(),
        "seed": pass.seed,
        "traffic": journal.traffic,
        "injections": injections.collect::<Vec<_>>(),
        "skipped": skipped.collect::<Vec<_>>(),
        "spared": journal.spared,
        "foreign_rows": journal.foreign_rows,
        "foreign_records": journal.records,
        "warnings": journal.notes.iter().chain(&journal.faults).collect::<Vec<_>>(),
    })
}
