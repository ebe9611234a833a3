//! Decides each connect() of the command, and makes the diverted ones on the command's own socket.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, connect, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::seccomp::{Call, Filter};
use crate::servers::capture::{Diversions, Target};

const LONGEST_ADDRESS: usize = 128;

/// By socket, the address that was dialled, where a connection to an unknown server was diverted.
type Peers = HashMap<PathBuf, Vec<u8>>;

pub fn serve(filter: &Filter, routes: &Diversions) {
    let mut peers = Peers::new();
    while let Some(call) = filter.next_call() {
        let outcome =
            if call.is_connect { divert(filter, &call, routes, &mut peers) } else { name_peer(filter, &call, &peers) };
        filter.answer(&call, outcome);
    }
}

/// `None` leaves the call to the kernel.
fn divert(filter: &Filter, call: &Call, routes: &Diversions, peers: &mut Peers) -> Option<Result<(), Errno>> {
    let mut address = vec![0; (call.address_length as u32 as usize).min(LONGEST_ADDRESS)];
    File::open(format!("/proc/{}/mem", call.thread)).ok()?.read_exact_at(&mut address, call.address).ok()?;
    let dialled = target_at(&address, call)?;
    let (canonical, listed) = (dialled.canonical(), fs::read_to_string(&routes.0).unwrap_or_default());
    let mut listed = listed.lines().filter_map(|line| serde_json::from_str::<(Target, Target)>(line).ok());
    let to = match listed.find(|(from, _)| *from == canonical) {
        Some((_, to)) => Some(to).filter(|to| to.canonical() != canonical)?,
        None => ask(routes, &dialled).inspect(|_| peers.extend(name_of_socket(call).zip(Some(address))))?,
    };
    // The caller may have died, and its id been used again.
    let socket = socket_of(call)
        .filter(|socket| filter.is_waiting(call) && sockopt::socket_type(socket) == Ok(SocketType::STREAM))?;
    Some(match (to, sockopt::socket_domain(&socket).ok()?) {
        (Target::Unix(path), AddressFamily::UNIX) => {
            SocketAddrUnix::new(path).and_then(|address| connect(&socket, &address))
        }
        (Target::Inet(SocketAddr::V4(address)), AddressFamily::INET6) => {
            let _ = sockopt::set_ipv6_v6only(&socket, false);
            connect(&socket, &SocketAddr::new(address.ip().to_ipv6_mapped().into(), address.port()))
        }
        (Target::Inet(address), AddressFamily::INET | AddressFamily::INET6) => connect(&socket, &address),
        // It must not reach the real server instead.
        _ => Err(Errno::CONNREFUSED),
    })
}

/// Asks cotenant about an address at which the suite may have started a server.
fn ask(routes: &Diversions, dialled: &Target) -> Option<Target> {
    let dialled = match dialled {
        Target::Inet(address) => {
            let ip = address.ip().to_canonical();
            (ip.is_loopback() || ip.is_unspecified()).then_some(Target::Inet(SocketAddr::new(ip, address.port())))?
        }
        Target::Unix(path) => Target::Unix(path.canonicalize().ok()?),
    };
    let mut cotenant = UnixStream::connect(routes.questions()).ok()?;
    cotenant.write_all(&serde_json::to_vec(&dialled).ok()?).and_then(|()| cotenant.shutdown(Shutdown::Write)).ok()?;
    serde_json::from_reader(BufReader::new(cotenant)).ok()?
}

/// Answers getpeername() with the address that was dialled.
fn name_peer(filter: &Filter, call: &Call, peers: &Peers) -> Option<Result<(), Errno>> {
    let address = peers.get(&Some(call).filter(|_| !peers.is_empty()).and_then(name_of_socket)?)?;
    let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", call.thread)).ok()?;
    let mut room = [0; 4];
    memory.read_exact_at(&mut room, call.address_length).ok().filter(|()| filter.is_waiting(call))?;
    memory.write_all_at(&address[..address.len().min(u32::from_ne_bytes(room) as usize)], call.address).ok()?;
    memory.write_all_at(&(address.len() as u32).to_ne_bytes(), call.address_length).ok().map(Ok)
}

fn name_of_socket(call: &Call) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{}/fd/{}", call.thread, call.socket)).ok()
}

fn target_at(bytes: &[u8], call: &Call) -> Option<Target> {
    let (family, rest) = bytes.split_first_chunk()?;
    let inet = |ip: IpAddr| Some(Target::Inet(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?))));
    match AddressFamily::from_raw(u16::from_ne_bytes(*family)) {
        AddressFamily::INET => inet((*rest.get(2..)?.first_chunk::<4>()?).into()),
        AddressFamily::INET6 => inet((*rest.get(6..)?.first_chunk::<16>()?).into()),
        AddressFamily::UNIX => {
            let path = OsStr::from_bytes(rest.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?);
            Some(Target::Unix(Path::new(&format!("/proc/{}/cwd", call.thread)).join(path)))
        }
        _ => None,
    }
}

fn socket_of(call: &Call) -> Option<OwnedFd> {
    let status = fs::read_to_string(format!("/proc/{}/status", call.thread)).ok()?;
    let process = Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?)?;
    pidfd_getfd(pidfd_open(process, PidfdFlags::empty()).ok()?, call.socket, PidfdGetfdFlags::empty()).ok()
}
