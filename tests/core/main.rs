//! Checks of suites in Python and shell on Postgres: the wire, the scenarios and the verdicts.

mod claims;
mod earlier_runs;
mod mishaps;
mod outcomes;
mod postgres_wire;
mod rehearsal_warnings;
mod schemas;
mod sharing;
mod shuffle;
mod writer;
