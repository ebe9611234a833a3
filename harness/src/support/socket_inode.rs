//! The inode of a TCP socket on this machine, by which /proc lists it among a process's descriptors.

use std::net::SocketAddr;

pub fn of(local: SocketAddr, remote: SocketAddr) -> Option<u64> {
    #[cfg(target_os = "linux")]
    if let Some(inode) = by_netlink(local, remote) {
        return Some(inode);
    }
    by_table(local.port(), remote.port())
}

/// Asks for the one socket, as sock_diag(7) describes. A kernel may be built without that.
#[cfg(target_os = "linux")]
fn by_netlink(local: SocketAddr, remote: SocketAddr) -> Option<u64> {
    use std::net::IpAddr;

    use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const TCP: u8 = 6;
    const REQUEST_LENGTH: u32 = 72;
    const INODE_IN_REPLY: usize = 84;
    let family = if local.ip().to_canonical().is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let octets = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    };
    let (any_state, any_interface, no_cookie) = ([0xff; 4], [0; 4], [0xff; 8]);
    let request: [&[u8]; 12] = [
        &REQUEST_LENGTH.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        &[family.as_raw().try_into().ok()?, TCP, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        &any_interface,
        &no_cookie,
    ];
    let kernel =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).ok()?;
    send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut reply = [0; 512];
    recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT).ok()?;
    let inode = u32::from_ne_bytes(*reply[INODE_IN_REPLY..].first_chunk()?);
    (reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()).then_some(inode.into())
}

/// It reads every socket of the machine, which can take tens of milliseconds.
fn by_table(local_port: u16, remote_port: u16) -> Option<u64> {
    let (local, remote) = (format!(":{local_port:04X}"), format!(":{remote_port:04X}"));
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().find_map(|table| {
        std::fs::read_to_string(table).ok()?.lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            (fields.get(1)?.ends_with(&local) && fields.get(2)?.ends_with(&remote))
                .then(|| fields.get(9)?.parse().ok())?
        })
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_ways_find_the_clients_own_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (local, remote) = (client.local_addr().unwrap(), client.peer_addr().unwrap());
        let inode = Some(rustix::fs::fstat(&client).unwrap().st_ino);
        assert_eq!([of(local, remote), by_table(local.port(), remote.port())], [inode; 2]);
    }
}
