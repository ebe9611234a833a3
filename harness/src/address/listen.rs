//! Where the proxies listen, if the user has said.

use std::net::IpAddr;

use cotenant_proxy::Endpoint;

use super::split_host;

/// The listen addresses for each kind of server, in the order of the servers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listens {
    pub postgres: Vec<Endpoint>,
    pub kafka: Vec<Endpoint>,
}

impl Listens {
    /// Each of `given` is `[KIND=][HOST:]PORT`. `postgres` and `kafka` are the numbers of servers.
    pub fn parse(given: &[String], postgres: usize, kafka: usize) -> Result<Self, String> {
        let mut listens = Self::default();
        for text in given {
            let (kind, address) = text.split_once('=').unwrap_or(("", text));
            let (list, servers) = match kind.trim() {
                "" if postgres > 0 && kafka > 0 => {
                    return Err(format!("say whose it is: postgres={text} or kafka={text}"));
                }
                "" if kafka > 0 => (&mut listens.kafka, kafka),
                "" | "postgres" => (&mut listens.postgres, postgres),
                "kafka" => (&mut listens.kafka, kafka),
                other => return Err(format!("`{other}` is neither postgres nor kafka")),
            };
            if list.len() == servers {
                return Err(format!("`{text}` has no server to stand in front of"));
            }
            list.push(bindable(address)?);
        }
        Ok(listens)
    }
}

/// Reads `[HOST:]PORT`. Without a host it is on loopback.
pub fn bindable(text: &str) -> Result<Endpoint, String> {
    let (host, port) = match split_host(text.trim()) {
        (port, None) | ("" | "localhost", Some(port)) => ("127.0.0.1", port),
        (host, Some(port)) => (host, port),
    };
    match (host.parse::<IpAddr>(), port.parse()) {
        (Ok(_), Ok(port)) => Ok(Endpoint::Tcp { host: host.into(), port }),
        _ => Err(format!("`{text}` is not a port, or an IP address and a port, such as 0.0.0.0:6432")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_may_be_left_out_only_where_it_is_plain() {
        let parse = |text: &str, postgres, kafka| Listens::parse(&[text.into()], postgres, kafka);
        assert_eq!(parse("6432", 1, 0).unwrap().postgres[0].to_string(), "127.0.0.1:6432");
        assert_eq!(parse("kafka=[::]:9", 1, 1).unwrap().kafka[0].to_string(), "[::]:9");
        assert!(parse("6432", 1, 1).unwrap_err().contains("postgres=6432"));
        assert!(["kafka=1", "db:1", "70000", "redis=1"].iter().all(|text| parse(text, 1, 0).is_err()));
    }
}
