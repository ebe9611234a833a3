//! Keeps the runs that follow the rehearsal off the user's data, by giving each a copy of the databases.
//!
//! ```text
//! real database ──rehearsal──▶ real database ──▶ template ──▶ a copy for each run ──▶ dropped
//!       └───── survey ─────────────┘ │                            ▲
//!        decides whether to copy     └─ fingerprint               └─ the proxy leads the suite here
//! ```
//!
//! Where there is an [`Obstacle`], the runs are in place.

mod admin;
mod create;
pub mod fingerprint;
mod list;
mod obstacle;
mod removal;
mod server;
mod survey;
mod template;

use std::collections::{BTreeMap, BTreeSet};

pub use list::CopyList;
pub use obstacle::Obstacle;
pub use server::ServerCopies;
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

    pub async fn note_sequences(&mut self) -> Result<(), Failure> {
        for server in &mut self.servers {
            server.note_sequences().await?;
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
        self.servers.iter().all(|server| server.copyable.is_some() || !server.may_redirect())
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

    pub async fn after_plain_run(&mut self, models: &Models) -> Result<(), Failure> {
        for server in &mut self.servers {
            server.after_plain_run(&models.postgres.get(&server.state.server.id).cloned().unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Copies what can be copied. For each server it returns the databases that were, or why none was.
    pub async fn make(&mut self) -> Result<Vec<Result<Vec<String>, Obstacle>>, Failure> {
        let _step = Step::start("copying", "", true);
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
                server.renew(&mut self.list).await?.map_err(server::cannot_go_on)?;
            }
        }
        Ok(())
    }

    /// Sends one run to the real databases, to compare. The run after it is on copies again.
    pub fn lead_to_originals(&self) {
        self.servers.iter().filter(|server| server.redirects()).for_each(ServerCopies::lead_to_originals);
    }

    /// The signs about the runs since this was last called.
    pub fn take_signs(&mut self) -> CopySigns {
        let mut signs = CopySigns::default();
        for server in &self.servers {
            let sightings = std::mem::take(&mut server.state.routing().sightings);
            if server.redirects() {
                signs.may_have_noticed |= sightings.may_have_noticed;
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
            server.copyable = Some(Err(obstacle.clone()));
            server.give_up(&mut self.list).await;
            positions.push(position);
        }
        positions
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
