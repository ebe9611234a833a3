//! What surrounds a check on Postgres: the other subcommands, accepted findings, shards, selections, budgets,
//! settings and TLS.

mod accept;
mod cut_short;
mod diagnose;
mod doctor;
mod selection;
mod serve;
mod settings;
mod shards;
mod tls;
