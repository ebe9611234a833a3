//! Real servers, real suites and the real binary, for the end-to-end tests and the benchmarks.

pub mod bank;
mod certificates;
mod cotenant;
#[cfg(test)]
mod cycles;
pub mod fixtures;
mod kafka;
mod keeper;
#[cfg(test)]
mod layers;
mod postgres;
mod serve;
mod service;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use certificates::certificate;
pub use cotenant::{Cotenant, Finished, Running, binary};
pub use kafka::Kafka;
pub use keeper::Keeper;
pub use postgres::{Database, PASSWORD, Postgres};
pub use serve::Serve;
pub use service::Service;
pub use tools::{installed, output_of, tool};

pub fn suite(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("suites").join(path)
}

/// A port that nothing is listening on. It is below those that the kernel hands out, so that no
/// client takes it while a server is starting.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let ports =
        std::iter::repeat_with(|| 10_000 + (std::process::id() * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % 20_000);
    ports.map(|port| port as u16).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs `work` beside two spinning threads for each core.
pub fn with_every_core_busy<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() * 2 {
            scope.spawn(|| while !std::hint::black_box(&is_done).load(Ordering::Relaxed) {});
        }
        let result = scope.spawn(work).join();
        is_done.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}

/// A fixture's name says whether it is flawed.
pub fn is_flawed(test: &str) -> bool {
    test.to_lowercase().contains("flawed")
}
