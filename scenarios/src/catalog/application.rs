//! What the scenarios that try the application itself have in common.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disposable, PostgresStart};
use crate::pass::ActivePass;
use crate::postgres::Model;

/// One scenario's view of a pass on one server. The statements that it holds share it.
pub struct Shared<State> {
    pub pass: Arc<ActivePass>,
    pub rehearsed: Arc<Model>,
    pub disposable: Disposable,
    pub state: Mutex<State>,
}

impl<State: Default> Shared<State> {
    pub fn new(start: &PostgresStart<'_>) -> Arc<Self> {
        let (pass, rehearsed, disposable) = (start.pass.clone(), start.rehearsed.clone(), start.disposable.clone());
        Arc::new(Self { pass, rehearsed, disposable, state: Mutex::default() })
    }
}
