//! Checks of suites in Python and shell on Postgres: the wire, the scenarios and the verdicts.

mod claims;
mod constants;
mod earlier_runs;
mod mishaps;
mod neighbours;
mod outcomes;
mod postgres_wire;
mod rehearsal_warnings;
mod schemas;
mod sharing;
mod shuffle;
mod twin;
mod writer;
