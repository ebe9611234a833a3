//! What the scenarios that try the application itself have in common.

use std::sync::Arc;

use cotenant_proxy::postgres::SideChannel;
use parking_lot::Mutex;

use super::{PostgresStart, RaceRun};
use crate::postgres::Model;
use crate::postgres::guard::LEADS_ELSEWHERE;
use crate::scenario::Disposable;

/// One scenario's view of a pass on one server. The statements that it holds share it.
pub struct Shared<State> {
    pub run: Arc<RaceRun>,
    pub rehearsed: Arc<Model>,
    pub disposable: Disposable,
    pub state: Mutex<State>,
}

/// Why not to write through this connection, even where nothing lasts in its own database.
pub async fn leads_elsewhere(side_channel: &SideChannel) -> Option<&'static str> {
    let is_closed = side_channel.ask(LEADS_ELSEWHERE, vec![]).await.is_some_and(|rows| rows.is_empty());
    (!is_closed).then_some("a write could leave the database by a foreign server or dblink")
}

impl<State: Default> Shared<State> {
    pub fn new(start: &PostgresStart<'_>) -> Arc<Self> {
        let (run, rehearsed, disposable) = (start.run.clone(), start.rehearsed.clone(), start.disposable.clone());
        Arc::new(Self { run, rehearsed, disposable, state: Mutex::default() })
    }
}
