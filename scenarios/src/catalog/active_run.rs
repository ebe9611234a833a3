//! One run with all its methods: what is asked of each, and what each has noted.

use std::collections::BTreeSet;
use std::mem::take;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Row, TABLE};
use crate::kafka::{self, KafkaScenario};
use crate::postgres;
use crate::postgres::hooks::PostgresScenario;
use crate::postgres::observe::places::Places;
use crate::races::{RaceRecord, RaceRequest, RaceRun};
use crate::run::{CommonSpec, Journal, Method, MethodRun, Run, ScenarioId, TestTracker};
use crate::scenario::{Disposable, KafkaStart, PostgresStart, ScenarioSpec};
use crate::tenancy::neighbour::Neighbour;
use crate::tenancy::{TenancyRecord, TenancyRequest, TenancyRun};
use crate::timing::{Timeline, TimingRequest, TimingRun};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunSpec {
    pub common: CommonSpec,
    pub tenancy: TenancyRequest,
    pub timing: TimingRequest,
    pub races: RaceRequest,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RunLog {
    pub journal: Journal,
    pub tenancy: TenancyRecord,
    pub timeline: Timeline,
    pub races: RaceRecord,
}

pub struct ActiveRun {
    common: Arc<Run>,
    pub(crate) tenancy: Arc<TenancyRun>,
    pub(crate) timing: Arc<TimingRun>,
    races: Arc<RaceRun>,
}

impl Deref for ActiveRun {
    type Target = Arc<Run>;

    fn deref(&self) -> &Arc<Run> {
        &self.common
    }
}

impl ActiveRun {
    pub fn new(spec: RunSpec, tracker: Arc<dyn TestTracker>) -> Arc<Self> {
        let common = Arc::new(Run { spec: spec.common, tracker, journal: Mutex::default() });
        Arc::new(Self {
            tenancy: MethodRun::new(&common, spec.tenancy),
            timing: MethodRun::new(&common, spec.timing),
            races: MethodRun::new(&common, spec.races),
            common,
        })
    }

    pub fn to_spec(&self) -> RunSpec {
        RunSpec {
            common: self.spec.clone(),
            tenancy: self.tenancy.request.clone(),
            timing: self.timing.request.clone(),
            races: self.races.request.clone(),
        }
    }

    pub fn take_log(&self) -> RunLog {
        // One lock at a time, since a scenario may take two in another order.
        let journal = take(&mut *self.journal.lock());
        let tenancy = take(&mut *self.tenancy.record.lock());
        let races = take(&mut *self.races.record.lock());
        RunLog { journal, tenancy, timeline: self.take_timeline(), races }
    }

    pub fn take_timeline(&self) -> Timeline {
        take(&mut self.timing.record.lock())
    }

    pub fn set_log(&self, RunLog { journal, tenancy, timeline, races }: RunLog) {
        *self.journal.lock() = journal;
        *self.tenancy.record.lock() = tenancy;
        *self.timing.record.lock() = timeline;
        *self.races.record.lock() = races;
    }

    fn rows(&self) -> impl Iterator<Item = &'static Row> {
        // A rival has the application to itself.
        let is_left_out = |row: &Row| matches!(row, Row::Tenancy(_)) && self.races.tries_the_application();
        TABLE.iter().filter(move |row| self.scenarios.contains(&row.id()) && !is_left_out(row))
    }

    pub(crate) fn scenarios_on_postgres(
        &self,
        rehearsed: &Arc<postgres::Model>,
        neighbour: &Option<Arc<Neighbour>>,
        disposable: &Disposable,
    ) -> Vec<Box<dyn PostgresScenario>> {
        let start = |row: &Row| match row {
            Row::Tenancy(spec) => spec.start_on_postgres(&self.tenancy, rehearsed, disposable, neighbour),
            Row::Timing(spec) => spec.start_on_postgres(&self.timing, rehearsed, disposable, &()),
            Row::Races(spec) => spec.start_on_postgres(&self.races, rehearsed, disposable, &()),
        };
        let places = self.finds_places.then(|| Box::new(Places(self.common.clone())) as _);
        places.into_iter().chain(self.rows().flat_map(start)).collect()
    }

    pub(crate) fn scenarios_on_kafka(
        &self,
        rehearsed: &Arc<kafka::Model>,
        created_topics: &Arc<Mutex<BTreeSet<String>>>,
        is_allowed: impl Fn(ScenarioId) -> bool,
    ) -> Vec<Arc<dyn KafkaScenario>> {
        let start = |row: &Row| match row {
            Row::Tenancy(spec) => spec.start_on_kafka(&self.tenancy, rehearsed, created_topics),
            Row::Timing(spec) => spec.start_on_kafka(&self.timing, rehearsed, created_topics),
            Row::Races(spec) => spec.start_on_kafka(&self.races, rehearsed, created_topics),
        };
        self.rows().filter(|row| is_allowed(row.id())).filter_map(start).collect()
    }
}

impl<M: Method> ScenarioSpec<M> {
    fn start_on_postgres(
        &self,
        run: &Arc<MethodRun<M>>,
        rehearsed: &Arc<postgres::Model>,
        disposable: &Disposable,
        shared: &M::OnPostgres,
    ) -> Vec<Box<dyn PostgresScenario>> {
        let from = PostgresStart { run, state: &disposable.state, rehearsed, disposable: disposable.clone(), shared };
        self.on_postgres.map(|start| start(&from)).unwrap_or_default()
    }

    fn start_on_kafka(
        &self,
        run: &Arc<MethodRun<M>>,
        rehearsed: &Arc<kafka::Model>,
        created_topics: &Arc<Mutex<BTreeSet<String>>>,
    ) -> Option<Arc<dyn KafkaScenario>> {
        self.on_kafka?(KafkaStart {
            run: run.clone(),
            rehearsed: rehearsed.clone(),
            created_topics: created_topics.clone(),
        })
    }
}
