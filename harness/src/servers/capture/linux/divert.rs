//! Decides each connect() of the command, and makes the diverted ones on the command's own socket.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, connect, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::seccomp::{Call, Filter};
use crate::servers::capture::{Diversions, Target};

const LONGEST_ADDRESS: usize = 128;

pub fn serve(filter: &Filter, routes: &Diversions) {
    while let Some(call) = filter.next_call() {
        filter.answer(&call, divert(filter, &call, routes));
    }
}

/// `None` leaves the call to the kernel.
fn divert(filter: &Filter, call: &Call, routes: &Diversions) -> Option<Result<(), Errno>> {
    let routes = fs::read_to_string(&routes.0).ok()?;
    let dialled = dialled(call)?.canonical();
    let mut routes = routes.lines().filter_map(|line| serde_json::from_str::<(Target, Target)>(line).ok());
    let (_, to) = routes.find(|(from, _)| *from == dialled).filter(|(from, to)| *from != to.canonical())?;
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

fn dialled(call: &Call) -> Option<Target> {
    let mut bytes = vec![0; call.address_length.min(LONGEST_ADDRESS)];
    File::open(format!("/proc/{}/mem", call.thread)).ok()?.read_exact_at(&mut bytes, call.address).ok()?;
    let (family, rest) = bytes.split_first_chunk()?;
    let inet = |ip: IpAddr| Some(Target::Inet(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?))));
    match AddressFamily::from_raw(u16::from_ne_bytes(*family)) {
        AddressFamily::INET => inet((*rest.get(2..)?.first_chunk::<4>()?).into()),
        AddressFamily::INET6 => inet((*rest.get(6..)?.first_chunk::<16>()?).into()),
        AddressFamily::UNIX => {
            let path = OsStr::from_bytes(rest.split(|&byte| byte == 0).next()?);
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
