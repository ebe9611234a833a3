//! Which test process is behind a connection, and what it is doing. It needs Linux's /proc, and elsewhere finds nothing.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cotenant_proxy::Origin;
use cotenant_scenarios::Activity;

use super::socket_inode;

/// The first of `pids` that holds the connection, itself or through a descendant.
pub fn among(origin: Origin, pids: &[i32]) -> Option<i32> {
    let holds = holds(origin)?;
    pids.iter().copied().find(|pid| family(*pid).into_iter().any(&holds))
}

/// Whether the connection is known to be that of a process other than `pid`.
pub fn is_another(origin: Origin, pid: i32) -> bool {
    holds(origin).is_some_and(|holds| !holds(pid))
}

/// The name of the process that holds the connection, if the command started it and it is neither an
/// ancestor nor a descendant of any of `runners`.
pub fn outside_process(origin: Origin, runners: &[i32]) -> Option<String> {
    let own = nix::unistd::getpid().as_raw();
    let holds = holds(origin)?;
    if among(origin, runners).is_some() {
        return None;
    }
    let holder = family(own).into_iter().filter(|pid| *pid != own).find(|pid| holds(*pid))?;
    let name = fs::read_to_string(format!("/proc/{holder}/comm")).ok()?;
    family(holder).iter().all(|pid| !runners.contains(pid)).then(|| name.trim().into())
}

/// The CPU time is that of `thread`, if one is given.
pub fn activity(pid: i32, thread: Option<i32>) -> Activity {
    // The unit of times in /proc on every architecture.
    const TICK: Duration = Duration::from_millis(10);
    let process =
        fields(Path::new(&thread.map_or(format!("/proc/{pid}"), |thread| format!("/proc/{pid}/task/{thread}"))));
    let ticks: u32 = process.split(' ').skip(11).take(2).filter_map(|field| field.parse::<u32>().ok()).sum();
    Activity { is_running: is_running(pid), cpu: TICK * ticks }
}

/// 0 if that is not known.
pub fn threads(pid: i32) -> usize {
    fields(Path::new(&format!("/proc/{pid}"))).split(' ').nth(17).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// A name that two processes share only if they see the same process ids.
pub fn machine() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{} {} {}", host.display(), boot.trim(), namespace.display())
}

/// Whether the process exists and has not ended. In doubt it does.
pub fn is_alive(pid: u32) -> bool {
    let Some(process) = pid.try_into().ok().and_then(rustix::process::Pid::from_raw) else { return true };
    rustix::process::test_kill_process(process) != Err(rustix::io::Errno::SRCH)
        && !fields(Path::new(&format!("/proc/{pid}"))).starts_with('Z')
}

pub fn is_running(pid: i32) -> bool {
    entries(&format!("/proc/{pid}/task")).any(|thread| fields(&thread.path()).starts_with(['R', 'D']))
}

/// Those of a process or thread that follow its name, which may hold anything.
fn fields(directory: &Path) -> String {
    let stat = fs::read_to_string(directory.join("stat")).unwrap_or_default();
    stat.rsplit(") ").next().unwrap_or_default().into()
}

fn holds(origin: Origin) -> Option<Box<dyn Fn(i32) -> bool>> {
    Some(match origin {
        Origin::Process(holder) => Box::new(move |pid| pid == holder),
        Origin::Tcp { client, proxy } => {
            let inode = socket_inode::of(client, proxy)?;
            Box::new(move |pid| has_socket(pid, inode))
        }
        Origin::Unknown => return None,
    })
}

/// `process` is an id, or `self`.
pub fn has_socket(process: impl std::fmt::Display, inode: u64) -> bool {
    let socket = format!("socket:[{inode}]");
    entries(&format!("/proc/{process}/fd")).any(|entry| fs::read_link(entry.path()).is_ok_and(|it| it == *socket))
}

pub fn family(pid: i32) -> Vec<i32> {
    let children = entries(&format!("/proc/{pid}/task"))
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children: Vec<i32> =
        children.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect();
    std::iter::once(pid).chain(children.into_iter().flat_map(family)).collect()
}

fn entries(directory: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}
