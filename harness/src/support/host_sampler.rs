//! What the machine says about its limits, and how much memory the command holds. It needs Linux, and
//! elsewhere reads nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::environment::Environment;
use super::procfs::family;

/// Names the cgroup to read, if it is not cotenant's own.
const CGROUP_VARIABLE: &str = "COTENANT_CGROUP_DIR";
const PERIOD: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: Instant,
    pub host: Counters,
    pub memory_mb: f64,
}

/// Cumulative counters, which never decrease.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub throttled_us: u64,
    /// Hits of a memory limit, and kills for it.
    pub memory_events: u64,
    /// Time for which some task waited for CPU, memory or a disk.
    pub pressure_us: u64,
}

pub struct Sampler {
    /// A limit may be on any of a cgroup's ancestors.
    cgroups: Vec<PathBuf>,
    pressure: Option<&'static Path>,
    samples: Vec<Sample>,
}

impl Counters {
    /// From a cgroup of version 1 or 2.
    pub fn of(cgroup: &Path) -> Self {
        let read = |name: &str| fs::read_to_string(cgroup.join(name)).unwrap_or_default();
        let field = |text: &str, name: &str| {
            text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        // The other file counts what happens in descendants too, and an ancestor's include our siblings.
        let events = if cgroup.join("memory.events.local").exists() { "memory.events.local" } else { "memory.events" };
        let (cpu, memory) = (read("cpu.stat"), read(events));
        let events = ["high", "max", "oom_kill"].iter().filter_map(|name| field(&memory, name));
        Self {
            throttled_us: field(&cpu, "throttled_usec")
                .or(field(&cpu, "throttled_time").map(|ns| ns / 1000))
                .unwrap_or(0),
            memory_events: events.chain(read("memory.failcnt").trim().parse()).fold(0, u64::saturating_add),
            pressure_us: pressure(["cpu.pressure", "memory.pressure", "io.pressure"].map(read)),
        }
    }
}

fn pressure(files: [String; 3]) -> u64 {
    let totals = files.iter().filter_map(|text| text.lines().next()?.rsplit_once("total=")?.1.parse().ok());
    totals.fold(0, u64::saturating_add)
}

impl Sampler {
    pub fn start(environment: &Environment) -> Self {
        let (cgroups, pressure) = match environment.get(CGROUP_VARIABLE) {
            Some(directory) => (vec![directory.into()], None),
            None => (own_cgroups(), Some(Path::new("/proc/pressure"))),
        };
        let mut sampler = Self { cgroups, pressure, samples: vec![] };
        sampler.sample(0.0);
        sampler
    }

    pub fn tick(&mut self, pid: i32) {
        if self.samples.last().is_none_or(|last| last.at.elapsed() >= PERIOD) {
            let resident = |pid| {
                let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
                status
                    .lines()
                    .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok())
            };
            self.sample(family(pid).into_iter().filter_map(resident).sum::<f64>() / 1024.0);
        }
    }

    pub fn finish(mut self) -> Vec<Sample> {
        self.sample(self.samples.last().map_or(0.0, |last| last.memory_mb));
        self.samples
    }

    fn sample(&mut self, memory_mb: f64) {
        let whole = self.pressure.map_or(0, |it| {
            pressure(["cpu", "memory", "io"].map(|name| fs::read_to_string(it.join(name)).unwrap_or_default()))
        });
        let mut host = Counters { pressure_us: whole, ..Counters::default() };
        for counters in self.cgroups.iter().map(|cgroup| Counters::of(cgroup)) {
            host.throttled_us = host.throttled_us.saturating_add(counters.throttled_us);
            host.memory_events = host.memory_events.saturating_add(counters.memory_events);
            host.pressure_us = host.pressure_us.max(counters.pressure_us);
        }
        self.samples.push(Sample { at: Instant::now(), host, memory_mb });
    }
}

fn own_cgroups() -> Vec<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let directories = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let root = Path::new("/sys/fs/cgroup").join(controllers);
        let is_wanted = controllers.is_empty() || controllers.split(',').any(|name| name == "cpu" || name == "memory");
        is_wanted.then(|| {
            Path::new(path.trim_start_matches('/')).ancestors().map(|part| root.join(part)).collect::<Vec<_>>()
        })
    });
    directories.flatten().filter(|directory| directory.exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_siblings_hits_of_its_memory_limit_are_not_counted() {
        let parent = tempfile::tempdir().unwrap();
        fs::write(parent.path().join("memory.events"), "high 0\nmax 40\noom_kill 1\n").unwrap();
        assert_eq!(Counters::of(parent.path()).memory_events, 41);
        fs::write(parent.path().join("memory.events.local"), "high 0\nmax 2\noom_kill 0\n").unwrap();
        assert_eq!(Counters::of(parent.path()).memory_events, 2);
    }
}
