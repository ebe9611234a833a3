//! Plumbing that knows nothing of tests or servers.

pub mod credentials;
pub mod debug_log;
pub mod environment;
pub mod error;
pub mod files;
pub mod host_sampler;
pub mod interrupt;
pub mod process;
pub mod procfs;
pub mod progress;
pub mod scratch_dir;
pub mod secrets;
mod socket_inode;
pub mod text;
