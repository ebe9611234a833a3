//! Keeps the runs that follow the rehearsal off the user's data, by giving each a copy of the databases.
//!
//! ```text
//! real database ──rehearsal──▶ real database ──▶ template ──▶ a copy for each run ──▶ dropped
//!       └───── survey ─────────────┘ │                            ▲
//!        decides whether to copy     └─ fingerprint               └─ the proxy leads the suite here
//! ```
//!
//! Where there is an [`Obstacle`], the runs are in place. Either way they are refused whatever the rehearsal did not use,
//! and what they change for the whole server is put back.

mod admin;
mod create;
pub mod fingerprint;
mod list;
mod obstacle;
mod record;
mod removal;
mod server;
mod server_wide;
mod survey;
mod template;

use std::collections::{BTreeMap, BTreeSet};

pub use list::CopyList;
pub use obstacle::Obstacle;
pub use server::ServerCopies;
pub use server_wide::Repair;
pub use survey::Copyable;

use super::{Models, Servers};
use crate::settings::Settings;
use crate::support::error::Failure;
use crate::support::progress::Step;

/// The copies on all the Postgres servers of one command, in the servers' order.
pub struct Copies {
    servers: Vec<ServerCopies>,
    list: CopyList,
    /// The next run's copies have been made, and no run has had them.
    are_fresh: bool,
}

/// What a run on copies did that could make it behave differently than on the real databases.
#[derive(Default)]
pub struct CopySigns {
    pub may_have_noticed: bool,
    /// A copy turned a login away, and the real database had turned none away.
    pub was_turned_away: bool,
    /// The databases, older than the rehearsal, that it tried to act on by name.
    pub refused: BTreeSet<String>,
}

impl Copies {
    /// `servers` is `None` for a check that is attached to `cotenant serve`, which makes no copies.
    pub fn new(servers: Option<&Servers>, settings: &Settings, list: CopyList) -> Self {
        let servers = servers.into_iter().flat_map(Servers::postgres);
        Self { servers: servers.map(|server| ServerCopies::new(server, settings)).collect(), list, are_fresh: true }
    }

    /// `servers` are the same ones behind a job's proxies.
    pub fn for_job(&self, servers: Option<&Servers>) -> Self {
        let both = self.servers.iter().zip(servers.into_iter().flat_map(Servers::postgres));
        let servers = both.map(|(copies, server)| copies.for_job(server)).collect();
        Self { servers, list: self.list.clone(), are_fresh: false }
    }

    /// Drops the copies of a job that has ended.
    pub async fn absorb(&mut self, job: &mut Self) {
        for (own, of_job) in self.servers.iter_mut().zip(&mut job.servers) {
            own.absorb(of_job, &mut self.list).await;
        }
        // The next copies have to go on from the job's sequences.
        self.are_fresh = false;
    }

    pub async fn before_jobs(&mut self) -> Result<(), Failure> {
        for server in &mut self.servers {
            server.put_back(&mut self.list).await?;
            server.note_sequences().await?;
            server.contain().await?;
        }
        Ok(())
    }

    /// Whether there are servers, and each has copies.
    pub fn has_every_server(&self) -> bool {
        !self.servers.is_empty() && self.servers.iter().all(|server| server.copied().next().is_some())
    }

    pub fn check_disk_for(&self, jobs: usize) -> Result<(), Obstacle> {
        self.servers.iter().try_for_each(|server| server.check_disk_for(jobs))
    }

    /// Takes each server's own database for the one to copy. Returns false if one of them is known not to allow it.
    pub async fn choose_named_databases(&mut self) -> Result<bool, Failure> {
        for server in &self.servers {
            if server.forecast().await?.is_some() {
                return Ok(false);
            }
        }
        self.servers.iter_mut().for_each(ServerCopies::choose_named_database);
        Ok(true)
    }

    pub fn may_redirect(&self) -> bool {
        self.servers.iter().any(ServerCopies::may_redirect)
    }

    pub fn redirects(&self) -> bool {
        self.servers.iter().any(ServerCopies::redirects)
    }

    /// By server, what the plain runs showed about which databases can be copied.
    pub fn copyable(&self) -> BTreeMap<String, Copyable> {
        let known = |server: &ServerCopies| Some((server.state.server.id.clone(), server.copyable.clone()?));
        self.servers.iter().filter_map(known).collect()
    }

    /// Restores [`Self::copyable`] from a saved rehearsal. Returns false if that lacks a server that could have copies.
    pub fn recall(&mut self, copyable: &BTreeMap<String, Copyable>) -> bool {
        self.servers.iter_mut().for_each(|server| server.copyable = copyable.get(&server.state.server.id).cloned());
        self.servers.iter().all(|server| server.copyable.is_some() || !server.needs_a_rehearsal())
    }

    pub async fn keep_as_set_up(&mut self) -> Result<(), Failure> {
        for server in self.servers.iter_mut().filter(|server| server.is_throwaway) {
            server.keep_as_set_up(&mut self.list).await?;
        }
        Ok(())
    }

    pub async fn before_plain_run(&mut self) -> Result<(), Failure> {
        for server in &mut self.servers {
            server.before_plain_run().await?;
        }
        Ok(())
    }

    pub async fn keep_unrehearsed(&mut self) -> Result<(), Failure> {
        for server in &mut self.servers {
            server.keep_unrehearsed(&mut self.list).await?;
        }
        Ok(())
    }

    pub async fn after_plain_run(&mut self, models: &Models) -> Result<(), Failure> {
        for server in &mut self.servers {
            let model = models.postgres.get(&server.state.server.id).cloned().unwrap_or_default();
            server.after_plain_run(&model).await?;
        }
        Ok(())
    }

    /// Copies what can be copied. For each server it returns the databases that were, or why none was.
    pub async fn make(&mut self) -> Result<Vec<Result<Vec<String>, Obstacle>>, Failure> {
        let _step = Step::start("copying", "the database", true);
        let mut outcomes = vec![];
        for server in &mut self.servers {
            let made = server.make(&mut self.list).await?;
            if made.is_err() {
                // A throwaway server still starts each run as `--setup` left it.
                server.renew(&mut self.list).await?.map_err(server::cannot_go_on)?;
            }
            let copied: Vec<_> = server.copied().map(String::from).collect();
            outcomes.push(made.or_else(|why| if copied.is_empty() { Err(why) } else { Ok(()) }).map(|()| copied));
        }
        self.are_fresh = true;
        self.take_signs();
        Ok(outcomes)
    }

    /// Makes sure that the next run has fresh copies, on the servers that have copies.
    pub async fn prepare_run(&mut self) -> Result<(), Failure> {
        if !std::mem::take(&mut self.are_fresh) {
            for server in &mut self.servers {
                server.put_back(&mut self.list).await?;
                server.renew(&mut self.list).await?.map_err(server::cannot_go_on)?;
            }
        }
        Ok(())
    }

    /// Like [`Self::prepare_run`], for a run that follows the rehearsal.
    pub async fn prepare_later_run(&mut self) -> Result<(), Failure> {
        self.prepare_run().await?;
        for server in &mut self.servers {
            server.contain().await?;
        }
        Ok(())
    }

    /// Whether some server has data of the user's that the runs are to be kept from.
    pub fn needs_a_rehearsal(&self) -> bool {
        self.servers.iter().any(ServerCopies::needs_a_rehearsal)
    }

    pub fn is_in_place_unasked(&self) -> bool {
        self.servers.iter().any(ServerCopies::is_in_place_unasked)
    }

    /// The databases that have copies, on the server at this position.
    pub fn copied_on(&self, position: usize) -> Vec<String> {
        self.servers.get(position).into_iter().flat_map(ServerCopies::copied).map(String::from).collect()
    }

    /// Copies the databases that the last run was refused. Returns the position of each one's server, its name, and why
    /// it has no copy, if it has none.
    pub async fn copy_wanted(&mut self) -> Result<Vec<(usize, String, Result<(), Obstacle>)>, Failure> {
        let mut outcomes = vec![];
        for (position, server) in self.servers.iter_mut().enumerate() {
            let wanted = server.copy_wanted(&mut self.list).await?;
            outcomes.extend(wanted.into_iter().map(|(name, outcome)| (position, name, outcome)));
        }
        Ok(outcomes)
    }

    /// Takes what the last run left for the start of every later one. Returns false if that cannot be done.
    pub async fn go_on_from_last_run(&mut self) -> Result<bool, Failure> {
        for server in &mut self.servers {
            if !server.go_on_from_last_run(&mut self.list).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn has_unrehearsed(&self) -> bool {
        self.servers.iter().any(ServerCopies::has_unrehearsed)
    }

    pub fn has_each_home_unrehearsed(&self) -> bool {
        self.servers.iter().all(|server| server.has_unrehearsed() || server.is_kept_as_set_up)
    }

    /// Leads the prepared run to copies from before the rehearsal. Returns whether all its databases are such copies.
    pub async fn lead_to_unrehearsed(&mut self) -> Result<bool, Failure> {
        let mut is_whole = true;
        for server in self.servers.iter_mut().filter(|server| server.redirects()) {
            is_whole &= server.lead_to_unrehearsed(&mut self.list).await?;
        }
        Ok(is_whole)
    }

    /// The signs about the runs since this was last called.
    pub fn take_signs(&mut self) -> CopySigns {
        let mut signs = CopySigns::default();
        for server in &self.servers {
            let sightings = std::mem::take(&mut server.state.routing().sightings);
            if server.redirects() {
                let is_usual = server.copyable.as_ref().is_some_and(|it| it.uses.has_failed_logins);
                signs.may_have_noticed |= sightings.may_have_noticed || sightings.was_turned_away;
                signs.was_turned_away |= sightings.was_turned_away && !is_usual;
                signs.refused.extend(sightings.refused.into_iter().filter(|name| !server.is_suites_own(name)));
            }
        }
        signs
    }

    /// Ends the sessions on the copies that sit in a transaction and keep another session waiting.
    pub async fn end_blockers(&self) {
        for server in self.servers.iter().filter(|server| server.copied().next().is_some()) {
            // If that fails, the run only goes on to its timeout.
            let _ = server.end_blockers().await;
        }
    }

    pub async fn are_bypassed(&self) -> Result<bool, Failure> {
        for server in &self.servers {
            if server.is_bypassed().await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Goes on in place wherever runs were redirected, and returns the positions of those servers.
    pub async fn give_up(&mut self, obstacle: &Obstacle) -> Vec<usize> {
        let mut positions = vec![];
        for (position, server) in self.servers.iter_mut().enumerate().filter(|(_, server)| server.redirects()) {
            server.copyable.iter_mut().for_each(|copyable| copyable.databases = Err(obstacle.clone()));
            server.give_up(&mut self.list, obstacle.clone()).await;
            positions.push(position);
        }
        positions
    }

    /// Returns the names of the sequences that moved.
    pub async fn advance_real_sequences(&mut self) -> Result<Vec<String>, Failure> {
        let mut advanced = vec![];
        for server in &mut self.servers {
            advanced.extend(server.advance_real_sequences().await?);
        }
        Ok(advanced)
    }

    /// Drops the copies and puts back what the runs changed. Returns each repair, with why it was not made if it was
    /// not, and what kept any from being tried.
    pub async fn release(&mut self) -> (Vec<(Repair, Option<String>)>, Option<Failure>) {
        let (mut repairs, mut failure) = (vec![], None);
        for server in &mut self.servers {
            failure = server.release(&mut self.list).await.err().or(failure);
            repairs.append(&mut server.containment.repairs);
        }
        (repairs, failure)
    }

    /// Lists the copies that the servers' own records show to be abandoned. Unless `of_any_database` is set, those are
    /// only the ones that were made for the database in the server's address.
    pub async fn list_orphans(&mut self, of_any_database: bool) -> Result<(), Failure> {
        for server in self.servers.iter().filter(|server| of_any_database || server.may_redirect()) {
            for (copy, home) in server.orphans().await?.abandoned {
                if of_any_database || home == server.state.server.database {
                    self.list.add(copy).map_err(Failure::blocked("cannot write the list of copies"))?;
                }
            }
        }
        Ok(())
    }

    /// Drops every copy in the list, an earlier cotenant's too. Returns how many, and a line for each that stays.
    pub async fn drop_all(&mut self) -> (usize, Vec<String>) {
        let mut dropped = 0;
        let mut errors = BTreeMap::new();
        for server in &self.servers {
            match server.drop_listed(&mut self.list).await {
                Ok(count) => dropped += count,
                Err(error) => drop(errors.insert(&server.state.server.id, error)),
            }
        }
        let left = self.list.listed().into_iter().map(|copy| {
            let why = errors.get(&copy.server).map_or("it is on another server".into(), ToString::to_string);
            format!(
                "some in the copy {} at {}: {why}. `cotenant clean` with that server drops it",
                copy.name, copy.server
            )
        });
        (dropped, left.collect())
    }
}
