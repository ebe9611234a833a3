//! The functions of the first release that took its [`Pass`], [`Scenario`] and [`Injections`].

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::pass::schedule::Schedule;
use crate::pass::timeline::Gate;
use crate::pass::{ActivePass, Held, Injection, Injections, Journal, Pass, Resource, Scenario, ScenarioId, Tests};
use crate::postgres::{DbError, ServerState};
use crate::stage::kafka::KafkaPass;
use crate::stage::postgres::PostgresPass;
use crate::{kafka, postgres};

fn active(pass: &Arc<Pass>) -> Arc<ActivePass> {
    pass.journal.lock().keeps_released_form = true;
    let enabled = pass.scenarios.iter().filter_map(|scenario| ScenarioId::named(scenario.name()));
    ActivePass::new(pass.clone(), enabled.collect())
}

impl ServerState {
    pub async fn begin(
        self: &Arc<Self>,
        pass: &Arc<Pass>,
        rehearsed: &Arc<postgres::Model>,
    ) -> Result<PostgresPass, DbError> {
        self.start_pass(&active(pass), rehearsed).await
    }
}

impl KafkaPass {
    pub fn begin(pass: &Arc<Pass>, rehearsed: &Arc<kafka::Model>) -> Self {
        Self::start(&active(pass), rehearsed)
    }

    pub fn twin_topics(&self) -> BTreeSet<String> {
        self.created_topics()
    }
}

impl Journal {
    pub fn injected(&mut self, tests: &Tests, resource: Resource, latest: Injections) {
        let Some(scenario) = ScenarioId::named(latest.scenario.name()) else { return };
        let Injections { count, scope_by, while_idle, own_records, .. } = latest;
        let one = Injection::one(scenario, &latest.trigger, latest.relevance);
        self.keeps_released_form = true;
        self.add_injection(tests, resource, Injection { count, scope_by, while_idle, own_records, ..one });
    }
}

impl Gate {
    pub fn scenario(&self) -> Scenario {
        match self.held() {
            Held::Deliveries => Scenario::Slow,
            Held::Joins => Scenario::LateJoin,
        }
    }
}

impl Schedule {
    pub fn has_work_for(&self, scenario: Scenario) -> bool {
        ScenarioId::named(scenario.name())
            .and_then(|scenario| scenario.holds)
            .is_some_and(|held| self.has_waits_for(held))
    }
}

impl crate::pass::Journal {
    /// The first made-up value that `message` quotes. Whether the application rejected it takes an experiment to tell.
    pub fn rejected_guess(&self, message: &str) -> Option<&crate::pass::Guess> {
        self.quoted_guesses(message).next()
    }
}
