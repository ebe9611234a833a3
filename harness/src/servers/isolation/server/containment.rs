//! What a run after the rehearsal may reach on one server, and putting back what it changed for the whole server.
//!
//! | A database that is there when the run begins | The run |
//! |---|---|
//! | It has a copy | Gets the copy |
//! | The rehearsal used it, and there is no copy | Uses it in place, and is kept from its older rows |
//! | The rehearsal dropped it, and so makes it anew | May do the same |
//! | Any other | Is refused there. The database is then copied, and the run is made again |

use std::collections::BTreeSet;

use super::ServerCopies;
use crate::servers::isolation::server_wide::{Repair, ServerWide};
use crate::servers::isolation::survey::Uses;
use crate::servers::isolation::template::Use;
use crate::servers::isolation::{CopyList, Obstacle};
use crate::support::error::Failure;

/// The names by which a statement can mean the role of its own login.
const OWN_ROLE: [&str; 3] = ["current_role", "current_user", "session_user"];

#[derive(Default)]
pub struct Containment {
    /// The server has data of the user's, and `--in-place` was not given.
    pub(super) is_wanted: bool,
    /// Jobs share the server's roles, so those are put back only when all the jobs have ended.
    pub(super) is_job: bool,
    /// Why the runs are in place.
    pub(super) obstacle: Option<Obstacle>,
    /// The databases that a run wanted, and that could not be copied.
    uncopyable: BTreeSet<String>,
    /// As the last run found it.
    before: Option<ServerWide>,
    /// For what a partial rehearsal changed. The later runs build on that, so it waits for the end.
    deferred: Vec<Repair>,
    /// Each repair that was due, and why it was not made if it was not.
    pub repairs: Vec<(Repair, Option<String>)>,
}

impl Containment {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, ..Self::default() }
    }
}

impl ServerCopies {
    /// Without a rehearsal or a copy, the run is the command's only one, and is as a plain run would be.
    fn uses(&self) -> Option<&Uses> {
        self.copyable.as_ref().filter(|_| self.containment.is_wanted).map(|it| &it.uses)
    }

    pub fn needs_a_rehearsal(&self) -> bool {
        self.containment.is_wanted
    }

    /// Whether the suite uses real databases for lack of a copy, and the user has not asked for that.
    pub fn is_in_place_unasked(&self) -> bool {
        self.containment.is_wanted
            && self.containment.obstacle.as_ref().is_some_and(|it| *it != Obstacle::NothingToCopy)
    }

    /// Sets the rules for the next run.
    pub async fn contain(&mut self) -> Result<(), Failure> {
        self.state.routing().is_guarded = self.copyable.is_some() || !self.containment.is_wanted;
        let Some(uses) = self.uses() else { return Ok(()) };
        let admin = self.admin_outside_copied().await?;
        let before = ServerWide::read(&admin).await.map_err(|error| self.failure(&error))?;
        let copied: BTreeSet<_> = self.templates.keys().cloned().collect();
        let lasting = &before.databases() - &(&(&uses.dropped | &uses.created) - &copied);
        let in_place = if self.is_in_place_unasked() { &before.databases() & &uses.used } else { BTreeSet::new() };
        // To make a database from a template does that no harm.
        let may_be_named = uses.named.iter().cloned().chain(["template0", "template1"].map(String::from)).collect();

        let mut routing = self.state.routing();
        routing.guarded = &(&lasting - &may_be_named) | &copied;
        routing.closed = &(&before.databases() - &copied) - &(&in_place | &uses.dropped);
        routing.with_older_rows = &in_place - &uses.dropped;
        routing.kept = lasting;
        routing.next_xid = before.next_xid;
        routing.harmless_calls.clone_from(&uses.calls);
        if !self.containment.is_job {
            routing.touched = Default::default();
            drop(routing);
            self.containment.before = Some(before);
        }
        Ok(())
    }

    /// Copies the databases that the last run was refused. Returns, for each, why it has no copy, if it has none.
    pub async fn copy_wanted(&mut self, list: &mut CopyList) -> Result<Vec<(String, Result<(), Obstacle>)>, Failure> {
        let wanted = &std::mem::take(&mut self.state.routing().sightings.wanted) - &self.containment.uncopyable;
        let mut outcomes = vec![];
        for name in wanted {
            let outcome = match self.containment.obstacle.clone().filter(|_| self.is_in_place_unasked()) {
                Some(obstacle) => Err(obstacle),
                None => self.make_templates(list, &[&name], Use::Redirect).await?,
            };
            // It may be gone by now.
            if outcome.is_err() || !self.templates.contains_key(&name) {
                self.containment.uncopyable.insert(name.clone());
            }
            outcomes.push((name, outcome));
        }
        Ok(outcomes)
    }

    async fn due_repairs(&mut self) -> Result<Vec<Repair>, Failure> {
        let Some(before) = self.containment.before.take() else { return Ok(vec![]) };
        let mut touched = std::mem::take(&mut self.state.routing().touched);
        if touched.names.is_empty() && touched.created.is_empty() {
            return Ok(vec![]);
        }
        if OWN_ROLE.iter().any(|name| touched.names.contains(*name)) {
            touched.names.insert(self.state.server.user.clone());
        }
        let now = ServerWide::read(&self.admin_outside_copied().await?).await.map_err(|error| self.failure(&error))?;
        Ok(before.repairs(&now, &touched))
    }

    /// Puts back what the last run changed of roles, databases and settings.
    pub async fn put_back(&mut self, list: &mut CopyList) -> Result<(), Failure> {
        let repairs = self.due_repairs().await?;
        self.repair(list, repairs).await
    }

    async fn repair(&mut self, list: &mut CopyList, repairs: Vec<Repair>) -> Result<(), Failure> {
        if repairs.is_empty() {
            return Ok(());
        }
        let admin = self.admin_outside_copied().await?;
        let repaired = async {
            // That may be the very setting to put back.
            admin.connection.run("SET default_transaction_read_only = off").await?;
            // A role cannot be dropped while it has rights in a copy.
            for template in self.templates.values_mut() {
                template.drop_copy(&admin, list).await?;
            }
            for repair in repairs {
                let why_not = repair.apply(&admin).await?;
                self.containment.repairs.push((repair, why_not));
            }
            admin.connection.run("RESET default_transaction_read_only").await
        };
        repaired.await.map_err(|error| self.failure(&error))
    }

    /// Takes what the last run left for the start of every later one. Returns false if that cannot be done.
    pub async fn go_on_from_last_run(&mut self, list: &mut CopyList) -> Result<bool, Failure> {
        if !self.containment.is_wanted {
            return Ok(true);
        }
        // The saved rehearsal does not know the databases that a new test makes, and may drop again.
        let created = self.state.routing().touched.created.clone();
        self.copyable.iter_mut().for_each(|copyable| copyable.uses.dropped.extend(created.clone()));
        self.containment.deferred = self.due_repairs().await?;
        let admin = self.admin_outside_copied().await?;
        for template in self.templates.values_mut() {
            if template.go_on_from_copy(&admin, list).await.is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Drops the copies and puts everything back. The next run is a plain one.
    pub async fn release(&mut self, list: &mut CopyList) -> Result<(), Failure> {
        if self.is_throwaway {
            self.state.routing().is_guarded = false;
            return Ok(());
        }
        let put_back = self.put_back(list).await;
        self.forget_copies(list).await;
        let sessions = std::mem::take(&mut self.state.routing().sessions);
        *self.state.routing() = Default::default();
        self.state.routing().sessions = sessions;
        (self.survey, self.containment.obstacle) = (None, None);
        self.containment.uncopyable.clear();
        let deferred = std::mem::take(&mut self.containment.deferred);
        put_back.and(self.repair(list, deferred).await)
    }
}
