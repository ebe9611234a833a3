//! What surrounds a check on Postgres: the other subcommands, accepted findings, shards, settings and TLS.

mod accept;
mod diagnose;
mod doctor;
mod serve;
mod settings;
mod shards;
mod tls;
