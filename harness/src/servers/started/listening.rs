//! The listeners that have appeared on this machine since a pass began. It needs Linux's /proc.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use crate::servers::capture::Target;
use crate::support::procfs::has_socket;

const LISTEN: &str = "0A";

pub struct Listening {
    pub since: SystemTime,
    /// The inodes of those that were there before.
    older: HashSet<u64>,
}

impl Listening {
    pub fn from_now() -> Self {
        Self { since: SystemTime::now(), older: tcp_listeners().map(|(_, inode)| inode).collect() }
    }

    /// The inode of the listener at `target`, if it is new and is not cotenant's own.
    pub fn newcomer_at(&self, target: &Target) -> Option<u64> {
        match target {
            Target::Inet(dialled) => {
                let takes =
                    |ip: IpAddr| ip == dialled.ip() || (ip.is_unspecified() && (ip.is_ipv6() || dialled.is_ipv4()));
                let mut listeners = tcp_listeners().filter(|(address, _)| address.port() == dialled.port());
                let (_, inode) = listeners.find(|(address, _)| takes(address.ip()) || dialled.ip().is_unspecified())?;
                (!self.older.contains(&inode) && !has_socket("self", inode)).then_some(inode)
            }
            Target::Unix(path) => {
                let is_postgres = path.file_name()?.to_str()?.starts_with(".s.PGSQL.");
                // Postgres touches its socket now and then, but writes the time of its start in the lock file.
                let lock = fs::read_to_string(path.with_added_extension("lock")).ok().filter(|_| is_postgres)?;
                let started: u64 = lock.lines().nth(2)?.parse().ok()?;
                (started >= self.seconds()).then_some(fs::metadata(path).ok()?.ino() ^ (started << 32))
            }
        }
    }

    /// When the pass began, from 1970.
    pub fn seconds(&self) -> u64 {
        self.since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }
}

fn tcp_listeners() -> impl Iterator<Item = (SocketAddr, u64)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| File::open(table).ok());
    // The listeners come first, and the rest of a table is slow to read.
    tables.flat_map(|table| BufReader::new(table).lines().skip(1).map_while(|line| listener_in(&line.ok()?)))
}

fn listener_in(line: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let (ip, port) = fields.get(1).filter(|_| fields.get(3) == Some(&LISTEN))?.split_once(':')?;
    let words = hex::decode(ip).ok()?;
    let bytes: Vec<_> = words.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let ip = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
    Some((SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?), fields.get(9)?.parse().ok()?))
}
