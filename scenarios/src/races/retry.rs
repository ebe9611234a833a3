//! `retry`: a SERIALIZABLE or REPEATABLE READ transaction fails once with 40001, as Postgres may have any of them fail.
//! The witness is that the application does not run it again.

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client, SideChannel};

use super::disruptions::{Disruptions, OnTables};
use super::record::{Aim, Attempt, Step, Suspect, Witness};
use super::scopes::{Scopes, Watched};
use super::{PostgresStart, ScenarioSpec, errors, shared};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::{WriteKind, shape_of, up_to};
use crate::run::maps::entry;
use crate::run::{FindingId, Injection, Relevance, Resource, ScenarioFacts, ScenarioId, ServerKind};

const SERIALIZATION_FAILURE: [u8; 5] = *b"40001";
const ISOLATION: &str = "SELECT pg_catalog.current_setting('transaction_isolation')";

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "retry",
    finds: FindingId::NO_RETRY,
    warns_of: None,
    is_default: false,
    fails_under_all: false,
    shares_a_pass: false,
    needs: Some(ServerKind::Postgres),
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: true,
    holds: None,
    idle_when: "the application commits no SERIALIZABLE or REPEATABLE READ transaction that writes",
    traced_as: "a fault on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |_| false,
    surveys: Some(|rehearsed| rehearsed.tests_with(|lead| lead.writes_in_a_transaction)),
    on_postgres: Some(|start| vec![on_postgres(start)]),
    on_kafka: None,
};

fn on_postgres(start: &PostgresStart<'_>) -> Box<dyn PostgresScenario> {
    match start.run.faults() {
        Some(_) => Box::new(OnTables::new(Disruptions::new(start.run, ID), start.disposable.clone())),
        None => Box::new(Retry(Shared::new(start))),
    }
}

struct Retry(Arc<Shared>);

type Shared = shared::Shared<State>;

#[derive(Default)]
struct State {
    sessions: HashMap<u64, Session>,
    /// By test and table, how many writes there have been.
    writes: std::collections::BTreeMap<String, HashMap<String, u32>>,
    /// By test, the shape of the write whose transaction has failed.
    failed: HashMap<String, String>,
}

#[derive(Default)]
struct Session {
    scopes: Scopes,
    /// The transaction that the survey has settled.
    surveyed: Option<u64>,
    /// The write whose transaction is to fail at its commit.
    doomed: Option<ObservedStatement>,
}

impl Shared {
    fn session<T>(&self, client: &Client, with: impl FnOnce(&mut Session) -> T) -> T {
        with(self.state.lock().sessions.entry(client.peer.id).or_default())
    }

    async fn survey(
        &self,
        test: &str,
        nth: u32,
        observed: &ObservedStatement,
        side_channel: &SideChannel,
    ) -> Option<()> {
        let ObservedStatement { analysis, client, sql, .. } = observed;
        let write = analysis.writes.first()?;
        self.session(client, |it| it.scopes.began_in_body() && it.surveyed != Some(it.scopes.number)).then_some(())?;
        let level = side_channel.ask(ISOLATION, vec![]).await?.concat();
        // At REPEATABLE READ, only a change to a row from before the transaction can fail.
        let is_new = matches!(write.kind, WriteKind::Insert { upserts_on: None, .. })
            || self.session(client, |it| it.scopes.has_inserted(&write.relation.name, 0));
        let can_fail = level == "serializable" || !is_new;
        self.session(client, |it| it.surveyed = (can_fail || level.starts_with("read")).then_some(it.scopes.number));
        (can_fail && !level.starts_with("read")).then_some(())?;
        let site = Some(self.run.site(test, &client.peer).await).filter(|site| !site.is_tests_own)?;
        let table = write.relation.name.clone();
        let resource = Resource::table(&self.rehearsed.qualified(&client.database, &table));
        let aim = Aim::Transaction { table, write: nth, fails_at_commit: level == "serializable" };
        let suspect =
            Suspect::new(FindingId::NO_RETRY, (test, &site), resource, format!("{level} {}", shape_of(sql)), aim);
        let suspect = Suspect { is_disposable: self.disposable.has(&client.database), ..suspect };
        let at = self.run.record.lock().add_suspect(suspect);
        self.session(client, |session| session.scopes.watch(Watched::Suspect { at, is_whole: true }));
        Some(())
    }

    /// Fails the held statement, which is `write` or the commit of its transaction.
    async fn fail(&self, test: &str, write: &ObservedStatement, is_commit: bool, side_channel: &SideChannel) {
        let Some((suspect, _)) = self.run.rival_for(test) else { return };
        // A commit that fails ends its transaction.
        if is_commit && side_channel.ask("ROLLBACK", vec![]).await.is_none() {
            return;
        }
        let (ahead, _) =
            if is_commit { ("", None) } else { up_to(&write.sql, |it| it.writes.first().map(|it| &it.relation)) };
        errors::fail(side_channel, SERIALIZATION_FAILURE, ahead, None).await;
        self.state.lock().failed.insert(test.into(), shape_of(&write.sql));
        let statements = [&*write.sql, "COMMIT"].into_iter().take(1 + usize::from(is_commit));
        let mut steps: Vec<_> = statements.map(|sql| Step::Application(sql.into())).collect();
        steps.push(Step::Rival("has that fail with 40001".into()));
        self.run.record.lock().attempts.insert(test.into(), Attempt::new(Witness::NotRetried, steps));
        self.run.journal.lock().inject(
            &write.tests,
            suspect.resource.clone(),
            Injection::one(ID, &write.sql, Relevance::UnkeyedWrite),
        );
    }
}

impl PostgresScenario for Retry {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let (shared, ObservedStatement { analysis, client, .. }) = (self.0.clone(), observed);
        let Some(test) = shared.run.test_in_body(&observed.tests).map(String::from) else { return Action::Forward };
        if analysis.commits
            && let Some(write) = shared.session(client, |session| session.doomed.take())
        {
            return Action::Hold(Box::new(|it| Box::pin(async move { shared.fail(&test, &write, true, &it).await })));
        }
        let Some(name) = analysis.writes.first().map(|write| &write.relation.name) else { return Action::Forward };
        let nth = {
            let state = &mut *shared.state.lock();
            if state.failed.get(&test).is_some_and(|shape| *shape == shape_of(&observed.sql)) {
                shared.run.record.lock().attempts.entry(test.clone()).and_modify(|it| it.witness = Witness::Harmless);
            }
            *entry(&mut state.writes, &test).entry(name.clone()).and_modify(|count| *count += 1).or_insert(1)
        };
        let is_now = match shared.run.rival_for(&test).map(|(suspect, _)| &suspect.aim) {
            Some(Aim::Transaction { table, write, fails_at_commit })
                if (table, *write) == (name, nth) && shared.disposable.has(&client.database) =>
            {
                shared.session(client, |session| session.doomed = fails_at_commit.then(|| observed.clone()));
                !fails_at_commit
            }
            _ => false,
        };
        if !is_now && !shared.run.is_survey() {
            return Action::Forward;
        }
        let observed = observed.clone();
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                match is_now {
                    true => shared.fail(&test, &observed, false, &side_channel).await,
                    false => drop(shared.survey(&test, nth, &observed, &side_channel).await),
                }
            })
        }))
    }

    fn succeeded(&self, observed: &ObservedStatement, rows: u64) {
        let test = self.0.run.test_in_body(&observed.tests);
        self.0.session(&observed.client, |it| it.scopes.record(&observed.analysis, rows, test, &self.0.run));
    }

    fn failed(&self, observed: &ObservedStatement, _: &str) {
        self.0.session(&observed.client, |session| session.scopes.failed());
    }

    fn idle(&self, client: &Client) {
        self.0.session(client, |session| {
            session.scopes.idle(&self.0.run);
            session.doomed = None;
        });
    }

    fn closed(&self, client: &Client) {
        self.0.state.lock().sessions.remove(&client.peer.id);
    }
}
