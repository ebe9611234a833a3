//! Checks of suites in Python on Kafka.

mod derived_rows;
mod doctor;
mod ephemeral;
mod flood;
mod mishaps;
mod other_scenarios;
mod rehearsal;
mod serve;
mod tls;
mod wire;
