//! Checks of suites in Python on Kafka.

mod both_servers;
mod cleanup;
mod derived_rows;
mod ephemeral;
mod faults;
mod flood;
mod mishaps;
mod old_broker;
mod other_scenarios;
mod rehearsal;
mod secrets;
mod serve;
mod tls;
mod wire;
