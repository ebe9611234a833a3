//! `cotenant doctor`: checks the settings, the servers and the command. It goes on after a failure, and changes
//! nothing.

use std::sync::Arc;

use cotenant_scenarios::postgres::Ledger;
use parking_lot::Mutex;

use super::clean;
use crate::report::accepted::Accepted;
use crate::runner;
use crate::servers::ListenerFactory;
use crate::servers::attach::Attachment;
use crate::servers::capture::Capture;
use crate::servers::isolation::{Obstacle, ServerCopies};
use crate::servers::kafka::Kafka;
use crate::servers::postgres::Postgres;
use crate::settings::options::Options;
use crate::settings::{Settings, Source};
use crate::support::error::{Exit, Failure};
use crate::support::scratch_dir::ScratchDir;
use crate::support::secrets::Secrets;
use crate::support::text::{count, printable_lines, show};
use crate::trial::lab::find_program;

const RIGHTS: &str = "SELECT count(*)::text, count(*) FILTER (WHERE NOT may)::text, min(name) FILTER (WHERE NOT may) FROM ( \
    SELECT oid::regclass::text AS name, has_table_privilege(oid, 'INSERT') AND has_table_privilege(oid, 'SELECT') \
        AND has_table_privilege(oid, 'DELETE') AS may \
    FROM pg_class WHERE relkind IN ('r', 'p') AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)') tables";

struct Checklist {
    secrets: Secrets,
    problems: usize,
}

impl Checklist {
    fn note(&mut self, what: &str, result: Result<String, Failure>) {
        self.problems += usize::from(result.is_err());
        let (mark, text) = result.map_or_else(|failure| ("FAILED", failure.to_string()), |text| ("ok", text));
        self.show(mark, what, &text);
    }

    fn warn(&self, what: &str, text: &str) {
        self.show("NOTE", what, text);
    }

    /// A server that the command can do without is no problem.
    fn absent<Address>(&mut self, what: &str, source: &Source<Address>, failure: Failure) {
        match source {
            Source::Optional(_) => self.warn(what, &format!("it is left out, unless the suite starts it: {failure}")),
            _ => self.note(what, Err(failure)),
        }
    }

    /// Returns how many abandoned copies there are of the server's own database, and tells of any others.
    async fn copies_on(&mut self, server: &Postgres, settings: &Settings) -> usize {
        let orphans = match ServerCopies::new(server, settings).orphans().await {
            Ok(orphans) => orphans,
            Err(failure) => {
                self.note("copies", Err(failure));
                return 0;
            }
        };
        let own = orphans.abandoned.iter().filter(|(_, home)| *home == server.route.address.database).count();
        if let others @ 1.. = orphans.abandoned.len() - own {
            let others = count(others, "database");
            self.warn("copies", &format!("checks of other databases left {others} here, which `cotenant clean` drops"));
        }
        if !orphans.unproven.is_empty() {
            let names = orphans.unproven.join(", ");
            self.warn("copies", &format!("no record shows whose these are, so cotenant never drops them: {names}"));
        }
        own
    }

    fn show(&self, mark: &str, what: &str, text: &str) {
        show(&format!("{mark:<7}{what:<10}{}\n", printable_lines(&self.secrets.mask(text))));
    }
}

pub async fn doctor(options: Options, command: Vec<String>) -> Result<Exit, Failure> {
    let mut settings = Settings::unchecked(options, command)?;
    let mut checklist = Checklist { secrets: Secrets::of(&settings), problems: 0 };
    let allowed = settings.check().and_then(|()| Accepted::load(&settings.accepted).map(drop));
    // A server that the settings forbid writing to is not connected to either.
    let may_connect = allowed.is_ok();
    checklist.note(
        "settings",
        allowed.map(|()| settings.scenarios.iter().map(|scenario| scenario.name).collect::<Vec<_>>().join(", ")),
    );

    let scratch = ScratchDir::start("KILL")?;
    let unused =
        Ledger::open(&scratch.directory().join("ledger")).map_err(Failure::blocked("cannot write a temporary file"))?;
    let unused = Arc::new(Mutex::new(unused));
    if let Some(api) = &settings.network.attach {
        let attached = Attachment::open(api, &settings.environment).await;
        checklist.note(
            "attach",
            attached.map(|(_, topology)| format!("{} behind {api}", count(topology.servers.len(), "server"))),
        );
        checklist.note("isolation", Ok(format!("in place: {}", Obstacle::StandingProxy)));
    }
    if settings.network.capture {
        checklist.note(
            "capture",
            Capture::start(scratch.directory())
                .await
                .map(|_| "connections can be diverted, also to servers that the suite starts".into()),
        );
    }
    let listeners = ListenerFactory::new(&settings, scratch.directory(), None)?;
    let mut abandoned = 0;
    if may_connect && settings.network.attach.is_none() {
        for (number, source) in settings.postgres.iter().enumerate() {
            match Postgres::start(source, number, &listeners, &unused).await {
                Ok(server) => {
                    checklist.note("postgres", Ok(format!("{} at {}", server.version, server.route.address.endpoint)));
                    checklist.note("isolation", isolation(&server, &settings).await);
                    checklist.note("neighbour", rights(&server).await);
                    abandoned += checklist.copies_on(&server, &settings).await;
                }
                Err(failure) => checklist.absent("postgres", source, failure),
            }
        }
        for (number, source) in settings.kafka.iter().enumerate() {
            match Kafka::start(source, number, &listeners).await {
                Ok(kafka) => checklist.note("kafka", Ok(format!("{} at {}", kafka.version, kafka.route.address))),
                Err(failure) => checklist.absent("kafka", source, failure),
            }
        }
    }
    if !settings.command.is_empty() {
        match (find_program(&settings), runner_of(&settings)) {
            (Ok(()), Err(obstacle)) => checklist.warn("runner", &obstacle),
            (found, runner) => checklist.note("runner", found.map(|()| runner.unwrap_or_default())),
        }
    }
    checklist.note("leftovers", leftovers(&settings, abandoned));
    Ok(if checklist.problems == 0 { Exit::Clean } else { Exit::Blocked })
}

async fn isolation(server: &Postgres, settings: &Settings) -> Result<String, Failure> {
    Ok(match ServerCopies::new(server, settings).forecast().await? {
        Some(obstacle) => format!("in place: {obstacle}"),
        None => {
            format!("on a copy of {}, unless the rehearsal shows a reason against it", server.route.address.database)
        }
    })
}

async fn rights(server: &Postgres) -> Result<String, Failure> {
    let survey = async { server.state.server.connect(&server.route.address.database).await?.rows(RIGHTS, &[]).await };
    let answers: Vec<_> =
        survey.await.map_err(|error| server.failure(&error))?.into_iter().flatten().flatten().collect();
    match &answers[..] {
        [tables, closed, example] => Err(Failure::Blocked(format!(
            "user {} may not write {closed} of {tables} tables, such as {example}. Grant it SELECT, INSERT and DELETE on them",
            server.route.address.user
        ))),
        [tables, ..] if tables != "0" => Ok(format!("may write all {tables} tables")),
        _ => Ok("there are no tables yet; the suite or --setup has to create them".into()),
    }
}

/// The error is not a failure: a check still works, with fewer verdicts.
fn runner_of(settings: &Settings) -> Result<String, String> {
    let obstacle = runner::obstacle(&settings.command, &settings.environment);
    match (obstacle, runner::recognise(&settings.command), &settings.junit) {
        (None, Some(runner), _) => Ok(format!("{runner}, with a verdict for each test")),
        (_, _, Some(pattern)) => Ok(format!("JUnit XML from {pattern}")),
        (Some(obstacle), ..) => Err(obstacle),
        (None, None, None) => {
            Err("none that cotenant follows is named. One that the command starts is still followed. \
            Any other is not followed, and counts as one test unless it writes JUnit XML for --junit"
                .into())
        }
    }
}

/// The server's records may show copies that the output directory does not list.
fn leftovers(settings: &Settings, abandoned: usize) -> Result<String, Failure> {
    let (rows, listed) = clean::leftovers(&settings.out)?;
    let left = match (rows, listed.max(abandoned)) {
        (0, 0) => return Ok("none".into()),
        (rows, 0) => count(rows, "foreign row"),
        (0, copies) => count(copies, "database"),
        (rows, copies) => format!("{} and {}", count(rows, "foreign row"), count(copies, "database")),
    };
    Err(Failure::Blocked(format!("an earlier cotenant may have left {left}. Run `cotenant clean`")))
}
