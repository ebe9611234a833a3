//! Checks of suites in Python and shell on Postgres: the scenarios, the verdicts and the commands.

mod accept;
mod claims;
mod diagnose;
mod doctor;
mod earlier_runs;
mod mishaps;
mod outcomes;
mod postgres_wire;
mod rehearsal_warnings;
mod schemas;
mod serve;
mod settings;
mod shards;
mod sharing;
mod shuffle;
mod tls;
mod writer;
