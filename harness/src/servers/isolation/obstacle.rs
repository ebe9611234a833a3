//! The reasons why a check runs in place. Each says how to get a copy.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Obstacle {
    #[error("--in-place was given")]
    Asked,
    #[error(
        "the services behind a standing proxy stay connected to the real database. For a copy, do without --attach"
    )]
    StandingProxy,
    #[error("no run followed the plain one, so no copy was needed")]
    NoLaterRun,
    #[error("the suite uses no table in a database that outlives a run, so there is nothing to copy")]
    NothingToCopy,
    #[error("the server is not on this machine. For a copy, pass --allow-remote")]
    Remote,
    #[error("before version 14, Postgres does not tell who connected past the proxy. For a copy, use 14 or later")]
    OldServer,
    #[error(
        "user {user} may not copy the database {database}. For a copy, log in as a superuser, or as its owner with CREATEDB"
    )]
    Rights { user: String, database: String },
    #[error(
        "a connection to {asked} reaches the database {reached}, as through a pooler. For a copy, name the server itself"
    )]
    Misrouted { asked: String, reached: String },
    #[error("the database {database} is in use by {holder}. For a copy, close what uses it, a pooler too")]
    InUse { database: String, holder: String },
    #[error("the database {database} is held by the server's own {worker}. For a copy, {}", without(worker))]
    Worker { database: String, worker: String },
    #[error(
        "something connected to the database {database} past the proxy, such as a service, dblink or --reset. \
         For a copy, stop it or lead it through the proxy"
    )]
    ReachedPastProxy { database: String },
    #[error(
        "the server's count of sessions on {database} does not add up, as behind a pooler or after a restart. \
         For a copy, name the server itself and keep it running"
    )]
    Uncounted { database: String },
    #[error(
        "the suite or --reset acts on the database {database} by name, as DROP, ALTER and GRANT do, which would miss a \
         copy. For a copy, do that once in --setup"
    )]
    Named { database: String },
    #[error(
        "the suite or --reset drops roles, which a copy's grants would block. For a copy, leave the roles standing"
    )]
    DropsRoles,
    #[error("the suite uses replication, whose slots belong to the real database. For a copy, leave those tests out")]
    Replicates,
    #[error(
        "there is too little disk for a copy of {database}: it needs {needed_mb} MB, and {free_mb} MB are free. \
         For a copy, make room on the server's disk"
    )]
    Disk { database: String, needed_mb: u64, free_mb: u64 },
    #[error(
        "the server could not copy the database {database}: {error}. For a copy, mend that; it takes {needed_mb} MB \
         of disk"
    )]
    Failed { database: String, error: String, needed_mb: u64 },
    #[error(
        "{test} fails on a copy and passed on the real database. For a copy, keep the suite from depending on the \
         database's name or statistics"
    )]
    Noticed { test: String },
    #[error("the --reset command fails on a copy. For a copy, keep it from depending on the database's name")]
    ResetFails,
}

fn without(worker: &str) -> &'static str {
    match worker.starts_with("TimescaleDB") {
        true => "start the server with -c timescaledb.max_background_workers=0",
        false => "turn that worker off in the server's settings",
    }
}
