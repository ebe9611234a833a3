//! The copies on one Postgres server, over one command.

mod containment;
mod jobs;
mod unrehearsed;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cotenant_scenarios::heuristics::names::is_new_in_each_run;
use cotenant_scenarios::postgres::{Cause, DbError, Model, ServerState};

use super::Obstacle;
use super::admin::Admin;
use super::create::{CopyError, is_name_of_template};
use super::list::{CopyList, Listed};
use super::record::Orphans;
use super::removal::{disconnect, drop_copy};
use super::survey::{Copyable, DatabasesToCopy, Origin, Survey, Uses};
use super::template::{Template, Use};
use crate::address::is_this_machine;
use crate::servers::postgres::{Postgres, failure};
use crate::settings::Settings;
use crate::support::error::Failure;
use containment::Containment;

/// A copy is cancelled if a client connects meanwhile. That may have been only autovacuum, so it is tried again.
const ATTEMPTS: usize = 3;
const END_BLOCKERS: &str = "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity \
    WHERE datname IN (SELECT json_array_elements_text($1::json)) AND state LIKE 'idle in transaction%' \
      AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')";

pub struct ServerCopies {
    pub state: Arc<ServerState>,
    major_version: u32,
    pub is_throwaway: bool,
    /// Every run starts from the database as `--setup` left it.
    pub is_kept_as_set_up: bool,
    /// What rules copies out before any run.
    ruled_out: Option<Obstacle>,
    /// The server's databases before the first plain run, and later when the copies were made.
    survey: Option<Survey>,
    /// What the plain runs showed.
    pub copyable: Option<Copyable>,
    /// By the name of the source.
    templates: BTreeMap<String, Template>,
    /// The server's own database as it was before the rehearsal.
    unrehearsed: Option<Template>,
    pub containment: Containment,
}

impl ServerCopies {
    pub fn new(server: &Postgres, settings: &Settings) -> Self {
        let is_throwaway = server.ephemeral.is_some();
        let ruled_out = if settings.in_place {
            Some(Obstacle::Asked)
        } else if is_throwaway {
            None
        } else if !settings.allows_remote && !is_this_machine(&server.state.server.endpoint) {
            Some(Obstacle::Remote)
        } else {
            (server.major_version() < 14).then_some(Obstacle::OldServer)
        };
        Self {
            state: server.state.clone(),
            major_version: server.major_version(),
            is_throwaway,
            is_kept_as_set_up: false,
            ruled_out,
            survey: None,
            copyable: None,
            templates: BTreeMap::new(),
            unrehearsed: None,
            containment: Containment::new(!is_throwaway && !settings.in_place),
        }
    }

    /// Whether the suite may later be redirected to copies, so that all its connections must go through the proxy.
    pub fn may_redirect(&self) -> bool {
        self.ruled_out.is_none() && !self.is_throwaway
    }

    pub fn redirects(&self) -> bool {
        !self.is_throwaway && !self.templates.is_empty()
    }

    pub fn copied(&self) -> impl Iterator<Item = &str> {
        self.templates.keys().map(String::as_str)
    }

    async fn admin(&self, avoided: &[&str]) -> Result<Admin, Failure> {
        self.state.disconnect();
        Admin::connect(&self.state, self.major_version, avoided).await.map_err(|error| self.failure(&error))
    }

    async fn admin_outside_copied(&self) -> Result<Admin, Failure> {
        self.admin(&Vec::from_iter(self.copied())).await
    }

    fn failure(&self, error: &DbError) -> Failure {
        failure(&self.state.server, error)
    }

    /// What stands in the way of a copy of the server's own database, as far as is known without a run.
    pub async fn forecast(&self) -> Result<Option<Obstacle>, Failure> {
        if self.ruled_out.is_some() || self.is_throwaway {
            return Ok(self.ruled_out.clone());
        }
        let database = &self.state.server.database;
        let admin = self.admin(&[database]).await?;
        let survey = admin.settled_survey(&[database]).await.map_err(|error| self.failure(&error))?;
        Ok(self.check_now(&admin, &survey, database).err())
    }

    /// Takes the server's own database for the one to copy, as a rehearsal might have.
    pub fn choose_named_database(&mut self) {
        let databases = Ok([(self.state.server.database.clone(), Origin::Older)].into());
        self.copyable = Some(Copyable { databases, uses: Uses::default() });
    }

    pub async fn before_plain_run(&mut self) -> Result<(), Failure> {
        if self.ruled_out != Some(Obstacle::Asked) && self.survey.is_none() {
            let survey = self.admin(&[]).await?.settled_survey(&[]).await;
            self.survey = Some(survey.map_err(|error| self.failure(&error))?);
        }
        Ok(())
    }

    /// Decides which databases can be copied, from all the plain runs so far. `model` is from the last one.
    pub async fn after_plain_run(&mut self, model: &Model) -> Result<(), Failure> {
        let Some(before) = &self.survey else { return Ok(()) };
        let mut used: BTreeSet<_> = self.state.routing().sightings.used.clone();
        used.extend(model.used_through_routines().cloned());
        let standing = used.iter().filter(|name| before.databases.contains_key(*name) || !is_new_in_each_run(name));
        let standing: BTreeSet<_> = standing.cloned().collect();
        let names: Vec<_> = standing.iter().map(String::as_str).collect();
        let admin = self.admin(&names).await?;
        let wanted = if self.may_redirect() { &names } else { &[][..] };
        let after = admin.settled_survey(wanted).await.map_err(|error| self.failure(&error))?;
        let routing = self.state.routing();
        let sightings = &routing.sightings;
        let existing = standing.iter().filter(|name| after.databases.contains_key(*name));
        let databases = if let Some(obstacle) = &self.ruled_out {
            Err(obstacle.clone())
        } else if !self.is_throwaway {
            check_route(&admin, &after)
                .and_then(|()| after.copyable(before, &standing, sightings, &self.state.server.user))
        } else if sightings.drops_roles {
            Err(Obstacle::DropsRoles)
        } else if sightings.replicates {
            Err(Obstacle::Replicates)
        } else {
            // Its copies take the real names, so nothing else that the suite does can miss them.
            Ok(existing.map(|name| (name.clone(), Origin::Suite)).collect())
        };
        let is_database = |name: &&String| [before, &after].iter().any(|it| it.databases.contains_key(*name));
        let created = routing.touched.created.iter().filter(|name| routing.created.contains(*name));
        let uses = Uses {
            used,
            named: sightings.named.iter().filter(is_database).cloned().collect(),
            dropped: sightings.dropped.clone(),
            created: created.cloned().collect(),
            calls: &sightings.calls - &model.reaching_tables().cloned().collect(),
            has_failed_logins: sightings.was_turned_away,
        };
        self.copyable = Some(Copyable { databases, uses });
        Ok(())
    }

    fn databases_to_copy(&self) -> DatabasesToCopy {
        let rehearsed = self.copyable.as_ref().map(|it| it.databases.clone());
        self.ruled_out.clone().map(Err).or(rehearsed).unwrap_or(Err(Obstacle::NothingToCopy))
    }

    /// Keeps a throwaway server's database as `--setup` left it, for every run to start from.
    pub async fn keep_as_set_up(&mut self, list: &mut CopyList) -> Result<(), Failure> {
        let database = self.state.server.database.clone();
        self.make_templates(list, &[&database], Use::ReplaceExactly).await?.map_err(cannot_go_on)?;
        self.lead_to_copies();
        self.is_kept_as_set_up = true;
        Ok(())
    }

    /// Makes the templates, and the first run's copies. If it cannot, it returns why and leaves nothing behind.
    pub async fn make(&mut self, list: &mut CopyList) -> Result<Result<(), Obstacle>, Failure> {
        let databases = match self.databases_to_copy() {
            Ok(databases) => databases,
            Err(obstacle) if self.is_throwaway => return Ok(Err(obstacle)),
            Err(obstacle) => return Ok(Err(self.give_up(list, obstacle).await)),
        };
        let names: Vec<_> =
            databases.keys().filter(|name| !self.templates.contains_key(*name)).map(|it| &**it).collect();
        let usage = if self.is_throwaway { Use::Replace } else { Use::Redirect };
        let mut made = self.make_templates(list, &names, usage).await?;
        if made.is_ok() {
            made = if self.templates.is_empty() { Err(Obstacle::NothingToCopy) } else { self.renew(list).await? };
        }
        match made {
            Err(obstacle) if self.is_throwaway && !self.templates.is_empty() => Err(cannot_go_on(obstacle)),
            Err(obstacle) => Ok(Err(self.give_up(list, obstacle).await)),
            Ok(()) => Ok(Ok(())),
        }
    }

    async fn make_templates(
        &mut self,
        list: &mut CopyList,
        names: &[&str],
        usage: Use,
    ) -> Result<Result<(), Obstacle>, Failure> {
        let admin = self.admin(names).await?;
        for name in names {
            match self.make_template(&admin, list, name, usage).await.map_err(|error| self.failure(&error))? {
                Ok(template) => self.templates.extend(template.map(|template| (name.to_string(), template))),
                Err(obstacle) => return Ok(Err(obstacle)),
            }
        }
        Ok(Ok(()))
    }

    /// `None` if there is no such database, as when a saved rehearsal is older than its removal.
    async fn make_template(
        &mut self,
        admin: &Admin,
        list: &mut CopyList,
        name: &str,
        usage: Use,
    ) -> Result<Result<Option<Template>, Obstacle>, DbError> {
        let mut attempt = 1;
        loop {
            if self.is_throwaway {
                disconnect(admin, name).await;
            }
            let survey = self.survey.insert(admin.settled_survey(&[name]).await?).clone();
            let Some(original) = survey.databases.get(name) else { return Ok(Ok(None)) };
            if let Err(obstacle) = self.check_now(admin, &survey, name) {
                return Ok(Err(obstacle));
            }
            match Template::of(admin, list, (name, original), usage).await {
                Ok(template) => return Ok(Ok(Some(template))),
                Err(CopyError::GaveWay) if attempt < ATTEMPTS => attempt += 1,
                Err(error) => return Ok(Err(failed(name, &error, original.needed_mb()))),
            }
        }
    }

    fn check_now(&self, admin: &Admin, survey: &Survey, database: &str) -> Result<(), Obstacle> {
        check_route(admin, survey)?;
        survey.obstacle([&database.to_string()], &self.state.server.user)?;
        if is_this_machine(&self.state.server.endpoint) { survey.check_disk(database, 2) } else { Ok(()) }
    }

    /// Gives the next run fresh copies, and leads it there.
    pub async fn renew(&mut self, list: &mut CopyList) -> Result<Result<(), Obstacle>, Failure> {
        if self.templates.is_empty() {
            return Ok(Ok(()));
        }
        let admin = self.admin_outside_copied().await?;
        for (source, template) in &mut self.templates {
            match template.renew(&admin, list).await {
                Ok(reached) if reached == template.copy => {}
                Ok(reached) => return Ok(Err(Obstacle::Misrouted { asked: template.copy.clone(), reached })),
                Err(error) => return Ok(Err(failed(source, &error, template.needed_mb()))),
            }
        }
        self.lead_to_copies();
        Ok(Ok(()))
    }

    fn lead_to_copies(&self) {
        self.state.routing().copies =
            self.templates.iter().map(|(source, it)| (source.clone(), it.copy.clone())).collect();
    }

    pub fn is_suites_own(&self, database: &str) -> bool {
        self.databases_to_copy().is_ok_and(|databases| databases.get(database) == Some(&Origin::Suite))
    }

    /// Whether anything has connected to a real database past the proxy since it was copied.
    pub async fn is_bypassed(&self) -> Result<bool, Failure> {
        if !self.redirects() {
            return Ok(false);
        }
        let Some(earlier) = &self.survey else { return Ok(false) };
        let admin = self.admin_outside_copied().await?;
        let now = admin.settled_survey(&[]).await.map_err(|error| self.failure(&error))?;
        Ok(self
            .copied()
            .any(|name| matches!(now.check_sessions(earlier, name), Err(Obstacle::ReachedPastProxy { .. }))))
    }

    pub async fn end_blockers(&self) -> Result<(), Failure> {
        let copies = serde_json::json!(Vec::from_iter(self.templates.values().map(|template| &template.copy)));
        let admin = self.admin_outside_copied().await?;
        let ended = admin.connection.rows(END_BLOCKERS, &[copies.to_string()]).await.map_err(|it| self.failure(&it))?;
        if !ended.is_empty() {
            tracing::debug!(sessions = ended.len(), rule = "a failed test waits for its own lock", "ended");
        }
        Ok(())
    }

    /// Goes on in place, and returns `obstacle`. Copies that cannot be dropped stay in the list.
    pub async fn give_up(&mut self, list: &mut CopyList, obstacle: Obstacle) -> Obstacle {
        self.containment.obstacle = Some(obstacle.clone());
        self.forget_copies(list).await;
        obstacle
    }

    async fn forget_copies(&mut self, list: &mut CopyList) {
        self.templates.clear();
        self.unrehearsed = None;
        self.lead_to_copies();
        let _ = self.drop_listed(list).await;
    }

    /// Makes the real sequences go on from where the copies' stood. Returns the names of those that moved.
    pub async fn advance_real_sequences(&mut self) -> Result<Vec<String>, Failure> {
        let mut advanced = vec![];
        if self.redirects() {
            let admin = self.admin_outside_copied().await?;
            for (source, template) in &mut self.templates {
                let moved = template.advance_source(&admin, source).await;
                advanced.extend(moved.map_err(|error| failure(&self.state.server, &error))?);
            }
        }
        Ok(advanced)
    }

    pub async fn orphans(&self) -> Result<Orphans, Failure> {
        if self.is_throwaway {
            return Ok(Orphans::default());
        }
        Orphans::find(&self.admin(&[]).await?).await.map_err(|error| self.failure(&error))
    }

    /// Drops every copy that the list has for this server. Returns how many there were, or else the last error.
    pub async fn drop_listed(&self, list: &mut CopyList) -> Result<usize, DbError> {
        let mut own: Vec<Listed> =
            list.listed().into_iter().filter(|copy| copy.server == self.state.server.id).collect();
        // A template has the record by which its clones are found.
        own.sort_by_key(|copy| is_name_of_template(&copy.name));
        if own.is_empty() {
            return Ok(0);
        }
        self.state.disconnect();
        let admin = Admin::connect(&self.state, self.major_version, &[]).await?;
        let mut dropped = 0;
        let mut last_error = None;
        for copy in &own {
            match drop_copy(&admin, list, copy).await {
                Ok(was_there) => dropped += usize::from(was_there),
                Err(error) if error.cause == Cause::Lost => return Err(error),
                Err(error) => last_error = Some(error),
            }
        }
        last_error.map_or(Ok(dropped), Err)
    }
}

/// Checks that the connection reached the database that it asked for. A pooler may send every name to one database.
fn check_route(admin: &Admin, survey: &Survey) -> Result<(), Obstacle> {
    if survey.reached == admin.database {
        return Ok(());
    }
    Err(Obstacle::Misrouted { asked: admin.database.clone(), reached: survey.reached.clone() })
}

fn failed(database: &str, error: &CopyError, needed_mb: u64) -> Obstacle {
    Obstacle::Failed { database: database.into(), error: error.to_string(), needed_mb }
}

/// The failure for an obstacle that turns up when it is too late to go on in place.
pub fn cannot_go_on(obstacle: Obstacle) -> Failure {
    Failure::Blocked(format!("the next run has no copy: {obstacle}"))
}
