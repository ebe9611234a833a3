//! What the scenarios that try the application itself have in common.

use std::sync::Arc;

use cotenant_proxy::postgres::SideChannel;
use parking_lot::Mutex;

use super::{Disposable, PostgresStart};
use crate::pass::ActivePass;
use crate::postgres::Model;
use crate::postgres::neighbour::twin_rows::LEADS_ELSEWHERE;

/// One scenario's view of a pass on one server. The statements that it holds share it.
pub struct Shared<State> {
    pub pass: Arc<ActivePass>,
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
        let (pass, rehearsed, disposable) = (start.pass.clone(), start.rehearsed.clone(), start.disposable.clone());
        Arc::new(Self { pass, rehearsed, disposable, state: Mutex::default() })
    }
}
