//! What surrounds a check on Postgres: the other subcommands, accepted findings, shards, selections, budgets, jobs,
//! faults on demand, settings and TLS.

mod accept;
mod cut_short;
mod diagnose;
mod doctor;
mod faults;
mod jobs;
mod selection;
mod serve;
mod settings;
mod shards;
mod tls;
