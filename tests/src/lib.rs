//! Real servers, real suites and the real binary, for the end-to-end tests and the benchmarks.

mod cotenant;
mod postgres;
mod tools;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cotenant::{Cotenant, Finished, Running, binary};
pub use postgres::{Database, PASSWORD, Postgres};
pub use tools::{output_of, tool};

pub fn suite(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("suites").join(path)
}

/// A port that nothing was listening on a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A fixture's name says whether it is flawed.
pub fn is_flawed(test: &str) -> bool {
    test.to_lowercase().contains("flawed")
}
