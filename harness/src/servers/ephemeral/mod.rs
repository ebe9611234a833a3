//! Throwaway servers, and the programs that they are made of.

mod cache;
pub mod daemon;
pub mod kafka;
pub mod postgres;
mod postgres_binaries;
