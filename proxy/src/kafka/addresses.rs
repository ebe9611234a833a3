//! One listener for each broker, so that no reply leads a client past the proxy.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::log::Log;
use super::{Tap, relay};
use crate::Endpoint;
use crate::net::Listener;
use crate::switchboard::Switchboard;

pub(super) struct Brokers {
    pub board: Arc<Switchboard<dyn Tap>>,
    pub log: Mutex<Log>,
    /// By the broker's address, the proxy's.
    listeners: Mutex<HashMap<Endpoint, (Endpoint, AbortOnDropHandle<()>)>>,
}

impl Brokers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { board: Switchboard::new(), log: Mutex::default(), listeners: Mutex::default() })
    }

    pub fn proxy_for(self: &Arc<Self>, broker: &Endpoint) -> io::Result<Endpoint> {
        let mut listeners = self.listeners.lock();
        if let Some((proxy, _)) = listeners.get(broker) {
            return Ok(proxy.clone());
        }
        let (listener, proxy) = Listener::bind(&Endpoint::loopback())?;
        let (brokers, upstream) = (self.clone(), broker.clone());
        let accepting = self.board.listen(listener, move |socket, peer, tap| {
            relay::serve(socket, peer, tap, brokers.clone(), upstream.clone())
        });
        listeners.insert(broker.clone(), (proxy.clone(), accepting));
        Ok(proxy)
    }

    pub fn stop_listening(&self) {
        self.listeners.lock().clear();
    }

    /// Replaces an address in a reply. An error leaves its address empty, and that stays.
    pub fn rewrite(self: &Arc<Self>, host: &mut StrBytes, port: &mut i32) -> io::Result<()> {
        if let Ok(real_port @ 1..) = u16::try_from(*port)
            && let Endpoint::Tcp { host: own_host, port: own_port } =
                self.proxy_for(&Endpoint::Tcp { host: host.to_string(), port: real_port })?
        {
            (*host, *port) = (StrBytes::from_string(own_host), own_port.into());
        }
        Ok(())
    }

    /// Replaces the addresses of known brokers in a setting such as `A://host:1,B://host:2`.
    pub fn rewrite_listeners(&self, setting: &mut StrBytes) {
        let listeners = self.listeners.lock();
        let rewrite = |entry: &str| {
            let mut known = listeners.iter();
            known
                .find_map(|(broker, (proxy, _))| {
                    Some(format!("{}://{proxy}", entry.strip_suffix(&format!("://{broker}"))?))
                })
                .unwrap_or_else(|| entry.into())
        };
        *setting = StrBytes::from_string(setting.split(',').map(rewrite).collect::<Vec<_>>().join(","));
    }
}
