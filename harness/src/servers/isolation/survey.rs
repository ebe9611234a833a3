//! A snapshot of a server's databases, and what two snapshots say about whether they can be copied.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cotenant_scenarios::postgres::Sightings;
use serde::{Deserialize, Serialize};

use super::Obstacle;

const MEGABYTE: u64 = 1 << 20;
/// For the write-ahead log, and for what the runs add. A server whose log has no room stops.
const SPARE_BYTES: u64 = 128 * MEGABYTE;

#[derive(Clone, Default, Deserialize)]
pub struct Survey {
    /// The database of the connection that asked.
    pub reached: String,
    /// `None` if the login may not know.
    pub data_directory: Option<PathBuf>,
    pub databases: BTreeMap<String, DatabaseSurvey>,
}

#[derive(Clone, Default, Deserialize)]
pub struct DatabaseSurvey {
    pub oid: u32,
    pub owner: String,
    may_copy: bool,
    pub bytes: u64,
    pub comment: Option<String>,
    /// Roles other than its owner and the login have rights in it. A copy would keep those from being dropped.
    pub has_other_roles: bool,
    tablespace: Option<PathBuf>,
    /// It changes whenever the database's owner, rights or settings do.
    definition: String,
    /// The sessions that it has had, less those of cotenant and the proxy.
    pub sessions: Option<i64>,
    counted_since: String,
    pub holders: Vec<Holder>,
}

/// A session or a prepared transaction, either of which keeps a database from being copied.
#[derive(Clone, Deserialize)]
pub struct Holder {
    /// One of cotenant's, which is closing unless a pooler keeps it.
    pub is_own: Option<bool>,
    name: String,
    /// What kind of process it is, if the server has started it.
    worker: Option<String>,
}

/// What the plain runs showed of one server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Copyable {
    pub databases: DatabasesToCopy,
    pub uses: Uses,
}

/// The databases to copy, or why there is to be no copy.
pub type DatabasesToCopy = Result<BTreeMap<String, Origin>, Obstacle>;

/// What the plain runs did to the server's databases, which later runs may then do too.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Uses {
    pub used: BTreeSet<String>,
    /// Those that they acted on by name.
    pub named: BTreeSet<String>,
    pub dropped: BTreeSet<String>,
    pub created: BTreeSet<String>,
    /// The functions that they called, and that reach no table.
    pub calls: BTreeSet<String>,
    pub has_failed_logins: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Older,
    /// The rehearsal created it, as Django does the first time with `--keepdb`.
    Suite,
}

impl Survey {
    /// What stands in the way of copying these databases now, whatever the suite does.
    pub fn obstacle<'a>(&self, databases: impl IntoIterator<Item = &'a String>, user: &str) -> Result<(), Obstacle> {
        for (name, survey) in databases.into_iter().filter_map(|name| self.databases.get_key_value(name)) {
            let database = name.clone();
            if !survey.may_copy {
                return Err(Obstacle::Rights { user: user.into(), database });
            }
            if let Some(worker) = survey.holders.iter().find_map(|holder| holder.worker.clone()) {
                return Err(Obstacle::Worker { database, worker });
            }
            if let Some(holder) = survey.holders.iter().min_by_key(|holder| holder.is_own) {
                return Err(Obstacle::InUse { database, holder: holder.name.clone() });
            }
        }
        Ok(())
    }

    /// Whether `copies` more of the database fit, on a server on this machine. Where its disk cannot be seen, only an
    /// attempt will tell.
    pub fn check_disk(&self, database: &str, copies: u64) -> Result<(), Obstacle> {
        let Some(survey) = self.databases.get(database) else { return Ok(()) };
        let directory = survey.tablespace.as_ref().or(self.data_directory.as_ref());
        let Some(disk) = directory.and_then(|directory| rustix::fs::statvfs(directory).ok()) else { return Ok(()) };
        let needed_mb = survey.mb_for(copies);
        let free_mb = disk.f_bavail.saturating_mul(disk.f_frsize) / MEGABYTE;
        if free_mb < needed_mb {
            return Err(Obstacle::Disk { database: database.into(), needed_mb, free_mb });
        }
        Ok(())
    }

    /// Whether anything but cotenant and the proxy has connected to the database since `earlier`.
    pub fn check_sessions(&self, earlier: &Self, database: &str) -> Result<(), Obstacle> {
        let Some(now) = self.databases.get(database) else { return Ok(()) };
        let then = earlier.databases.get(database);
        let others = now.sessions.ok_or(Obstacle::OldServer)? - then.and_then(|then| then.sessions).unwrap_or(0);
        let database = database.into();
        if others < 0 || then.is_some_and(|then| then.counted_since != now.counted_since) {
            Err(Obstacle::Uncounted { database })
        } else if others > 0 {
            Err(Obstacle::ReachedPastProxy { database })
        } else {
            Ok(())
        }
    }

    /// Which databases to copy, given a run that led from `earlier` to this and used those in `used`.
    pub fn copyable(
        &self,
        earlier: &Self,
        used: &BTreeSet<String>,
        sightings: &Sightings,
        user: &str,
    ) -> DatabasesToCopy {
        let mut copyable = BTreeMap::new();
        let mut recreated = None;
        for (name, now) in used.iter().filter_map(|name| self.databases.get_key_value(name)) {
            let then = earlier.databases.get(name);
            let named = Obstacle::Named { database: name.clone() };
            // One that each run makes anew needs no copy, and the others can still have one.
            if then.map_or(sightings.dropped.contains(name), |then| then.oid != now.oid) {
                recreated = Some(named);
                continue;
            }
            // A routine can alter it with nothing to show on the wire.
            if sightings.named.contains(name) || then.is_some_and(|then| then.definition != now.definition) {
                return Err(named);
            }
            self.obstacle([name], user)?;
            self.check_sessions(earlier, name)?;
            copyable.insert(name.clone(), if then.is_some() { Origin::Older } else { Origin::Suite });
        }
        if copyable.is_empty() {
            return Err(recreated.unwrap_or(Obstacle::NothingToCopy));
        }
        if sightings.replicates {
            return Err(Obstacle::Replicates);
        }
        if sightings.drops_roles { Err(Obstacle::DropsRoles) } else { Ok(copyable) }
    }
}

impl DatabaseSurvey {
    /// The disk space that a template and one copy of it need.
    pub fn needed_mb(&self) -> u64 {
        self.mb_for(2)
    }

    fn mb_for(&self, copies: u64) -> u64 {
        self.bytes.saturating_mul(copies).saturating_add(SPARE_BYTES).div_ceil(MEGABYTE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(databases: &[(&str, u32, i64)]) -> Survey {
        let database = |&(name, oid, sessions): &(&str, u32, i64)| {
            (name.into(), DatabaseSurvey { oid, may_copy: true, sessions: Some(sessions), ..DatabaseSurvey::default() })
        };
        Survey { databases: databases.iter().map(database).collect(), ..Survey::default() }
    }

    fn copyable(before: &[(&str, u32, i64)], after: &[(&str, u32, i64)]) -> Result<Vec<(String, Origin)>, Obstacle> {
        let used = ["app", "test_app"].map(String::from).into();
        survey(after).copyable(&survey(before), &used, &Sightings::default(), "me").map(Vec::from_iter)
    }

    #[test]
    fn what_a_run_used_and_left_standing_is_copied() {
        let (app, database) = (("app", 1, 5), String::from("app"));
        let older = (database.clone(), Origin::Older);
        assert_eq!(
            copyable(&[app], &[app, ("test_app", 2, 0)]),
            Ok(vec![older.clone(), ("test_app".into(), Origin::Suite)])
        );
        assert_eq!(copyable(&[app, ("test_app", 2, 0)], &[app, ("test_app", 3, 0)]), Ok(vec![older]));
        assert_eq!(copyable(&[app], &[("app", 2, 0)]), Err(Obstacle::Named { database: database.clone() }));
        assert_eq!(copyable(&[("other", 1, 0)], &[("other", 1, 9)]), Err(Obstacle::NothingToCopy));
        assert_eq!(copyable(&[app], &[("app", 1, 6)]), Err(Obstacle::ReachedPastProxy { database: database.clone() }));
        assert_eq!(copyable(&[app], &[("app", 1, 4)]), Err(Obstacle::Uncounted { database }));
    }

    #[test]
    fn a_worker_of_the_server_is_named_with_its_setting() {
        let mut survey = survey(&[("app", 1, 0)]);
        let worker = Some("TimescaleDB Background Worker Scheduler".into());
        survey.databases.get_mut("app").unwrap().holders = vec![Holder { is_own: None, name: String::new(), worker }];
        let said = survey.obstacle(&["app".into()], "me").unwrap_err().to_string();
        assert!(said.contains("Worker Scheduler") && said.contains("timescaledb.max_background_workers=0"), "{said}");
    }

    #[test]
    fn a_database_that_would_not_fit_twice_is_not_copied() {
        let mut survey = Survey { data_directory: Some(std::env::temp_dir()), ..survey(&[("app", 1, 0)]) };
        survey.databases.get_mut("app").unwrap().bytes = 1 << 60;
        assert!(survey.check_disk("app", 2).unwrap_err().to_string().starts_with("there is too little disk"));
    }
}
