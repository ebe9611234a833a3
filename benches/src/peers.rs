//! Other proxies, each with its default settings.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::Once;

use cotenant_tests::{Keeper, free_port, output_of, suite, tool, wait_until};

/// Runs its arguments until standard input ends, with `$FILE` holding the first of them.
const KEEP: &str = r#"FILE=$(mktemp); printf %s "$1" >"$FILE"; eval "exec $2" >/dev/null 2>&1 </dev/null &
    trap 'kill $!; rm "$FILE"' EXIT; echo started; read -r _"#;

/// It must come before any other use of the installed tools.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        drop(output_of(Command::new("bash").arg(suite("../install")).arg("--peers").stderr(Stdio::inherit())))
    });
}

pub struct Peer {
    pub port: u16,
    api: Option<u16>,
    _keeper: Keeper,
}

impl Peer {
    pub fn haproxy(server: u16) -> Self {
        let port = free_port();
        let config = format!(
            "listen relay\n mode tcp\n timeout client 1h\n timeout server 1h\n timeout connect 9s\n bind 127.0.0.1:{port}\n server one 127.0.0.1:{server}\n"
        );
        Self::start(port, None, config, r#"haproxy -db -f "$FILE""#.into())
    }

    pub fn toxiproxy(server: u16) -> Self {
        let (port, api) = (free_port(), free_port());
        let config = format!(
            r#"[{{"name": "relay", "listen": "127.0.0.1:{port}", "upstream": "127.0.0.1:{server}", "enabled": true}}]"#
        );
        Self::start(port, Some(api), config, format!(r#"toxiproxy-server -host 127.0.0.1 -port {api} -config "$FILE""#))
    }

    fn start(port: u16, api: Option<u16>, config: String, command: String) -> Self {
        let (keeper, _) = Keeper::start(KEEP, &[config, command]);
        wait_until("the peer listens", || {
            [port].iter().chain(&api).all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        });
        Self { port, api, _keeper: keeper }
    }

    /// Has a Toxiproxy delay every reply.
    pub fn add_latency(&self, milliseconds: u32) {
        let toxic = format!(r#"{{"type": "latency", "attributes": {{"latency": {milliseconds}}}}}"#);
        let url = format!("http://127.0.0.1:{}/proxies/relay/toxics", self.api.unwrap());
        output_of(tool("curl").args(["--silent", "--fail", "--noproxy", "*", "--data", &toxic, &url]));
    }
}
