//! The clients and test runners of each language, and the files that a team copies.

mod capture;
mod harmless_hooks;
mod kafka;
mod postgres;
mod pull_requests;
mod recipes;
mod reports;
mod runners;
