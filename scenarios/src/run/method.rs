//! One method's view of a run.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Run;

/// A way of finding flaws: with a neighbour, with holds or with a rival.
pub trait Method {
    /// What its judge asks of one run.
    type Request;
    /// What it notes during the run, for its judge.
    type Record: Default;
    /// What its scenarios share on one Postgres server.
    type OnPostgres;
}

pub struct MethodRun<M: Method> {
    common: Arc<Run>,
    pub request: M::Request,
    pub record: Mutex<M::Record>,
}

impl<M: Method> MethodRun<M> {
    pub fn new(common: &Arc<Run>, request: M::Request) -> Arc<Self> {
        Arc::new(Self { common: common.clone(), request, record: Mutex::default() })
    }
}

impl<M: Method> Deref for MethodRun<M> {
    type Target = Arc<Run>;

    fn deref(&self) -> &Arc<Run> {
        &self.common
    }
}
