//! One listener for each broker, so that no reply leads a client past the proxy.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::kafka::log::Log;
use crate::kafka::{Tap, WireError, relay};
use crate::net::listeners::Listeners;
use crate::net::{ListenConfig, Upstream};
use crate::socket::{Endpoint, Listener};
use crate::tls::{Acceptor, Connector};

/// A callback that is given a broker's address, and the address to divert its connections to.
pub type Divert = Box<dyn Fn(&Endpoint, &Endpoint) -> io::Result<()> + Send + Sync>;

pub(crate) struct Brokers {
    pub listeners: Arc<Listeners<dyn Tap>>,
    pub log: Mutex<Log>,
    config: ListenConfig,
    tls: Option<Connector>,
    divert: Option<Divert>,
    /// By the broker's address.
    bound: Mutex<HashMap<(Endpoint, ListenerKind), Listening>>,
}

/// The address that the proxy has bound, for as long as the task is kept.
type Listening = (Endpoint, AbortOnDropHandle<()>);

/// How a listener's clients come to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ListenerKind {
    /// They were given its address.
    Advertised,
    /// They dial the broker and are diverted, so they can be left to see its real address.
    Diverted,
}

/// What the connections of one listener share.
pub(crate) struct BrokerListener {
    pub brokers: Arc<Brokers>,
    pub broker: Upstream,
    pub acceptor: Option<Acceptor>,
    pub kind: ListenerKind,
    /// Whether the latest attempt to connect to the broker succeeded.
    pub was_reached: AtomicBool,
}

/// Replaces the brokers' addresses with the proxy's in the replies to one client.
pub(crate) struct AddressRewriter {
    pub broker_listener: Arc<BrokerListener>,
    pub reached_at: Option<IpAddr>,
}

impl Brokers {
    pub fn new(config: ListenConfig, tls: Option<Connector>, divert: Option<Divert>) -> Arc<Self> {
        Arc::new(Self {
            listeners: Listeners::new(),
            log: Mutex::default(),
            config,
            tls,
            divert,
            bound: Mutex::default(),
        })
    }

    /// The address of the broker's listener, which is opened when it is first asked for.
    pub fn listener(
        self: &Arc<Self>,
        broker: &Endpoint,
        kind: ListenerKind,
        reached_at: Option<IpAddr>,
    ) -> io::Result<Endpoint> {
        let mut listeners = self.bound.lock();
        let advertised = listeners.keys().filter(|(_, kind)| *kind == ListenerKind::Advertised).count();
        let bound = match listeners.entry((canonical(broker), kind)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(self.open(broker, kind, advertised)?),
        };
        Ok(if kind == ListenerKind::Advertised { self.config.address(&bound.0, reached_at) } else { bound.0.clone() })
    }

    /// A pinned port is the first broker's, and the others count up from it.
    fn open(self: &Arc<Self>, broker: &Endpoint, kind: ListenerKind, earlier: usize) -> io::Result<Listening> {
        let listen = match (&self.config.listen, kind) {
            (Endpoint::Tcp { host, port: first @ 1.. }, ListenerKind::Advertised) => Endpoint::Tcp {
                host: host.clone(),
                port: u16::try_from(usize::from(*first) + earlier).map_err(io::Error::other)?,
            },
            (any, ListenerKind::Advertised) => any.clone(),
            (_, ListenerKind::Diverted) => Endpoint::loopback(),
        };
        let (listener, bound) =
            Listener::bind(&listen).map_err(|error| io::Error::other(format!("{listen}: {error}")))?;
        if let (Some(divert), ListenerKind::Diverted) = (&self.divert, kind) {
            divert(broker, &bound)?;
        }
        let broker = Upstream { endpoint: broker.clone(), tls: self.tls.clone() };
        let broker_listener = Arc::new(BrokerListener {
            brokers: self.clone(),
            acceptor: self.config.acceptor(&broker, None)?,
            broker,
            kind,
            was_reached: false.into(),
        });
        Ok((bound, self.listeners.listen(listener, move |accepted| relay::serve(accepted, broker_listener.clone()))))
    }

    pub fn stop_listening(&self) {
        self.bound.lock().clear();
    }
}

/// A broker that is known by two of its names gets one listener.
fn canonical(broker: &Endpoint) -> Endpoint {
    match broker {
        Endpoint::Tcp { host, port } if host == "127.0.0.1" => Endpoint::Tcp { host: "localhost".into(), port: *port },
        Endpoint::Tcp { host, port } => Endpoint::Tcp { host: host.to_lowercase(), port: *port },
        Endpoint::Unix(_) => broker.clone(),
    }
}

impl AddressRewriter {
    /// Replaces an address in a reply. The empty address of an error reply is left as it is.
    pub fn rewrite(&self, host: &mut StrBytes, port: &mut i32) -> Result<(), WireError> {
        let (BrokerListener { brokers, kind, .. }, Ok(real_port @ 1..)) =
            (&*self.broker_listener, u16::try_from(*port))
        else {
            return Ok(());
        };
        let own = brokers.listener(&Endpoint::Tcp { host: host.to_string(), port: real_port }, *kind, self.reached_at);
        let own =
            own.map_err(|error| WireError::Malformed(format!("it could not listen for another broker ({error})")))?;
        if let (Endpoint::Tcp { host: own_host, port: own_port }, ListenerKind::Advertised) = (own, kind) {
            (*host, *port) = (StrBytes::from_string(own_host), own_port.into());
        }
        Ok(())
    }

    /// Replaces the addresses of known brokers in a setting such as `A://host:1,B://host:2`.
    pub fn rewrite_listeners(&self, setting: &mut StrBytes) {
        let BrokerListener { brokers, kind: ListenerKind::Advertised, .. } = &*self.broker_listener else { return };
        let rewrite = |entry: &str| {
            let (name, address) = entry.split_once("://")?;
            let (host, port) = address.rsplit_once(':')?;
            let broker = Endpoint::Tcp { host: host.trim_matches(['[', ']']).into(), port: port.parse().ok()? };
            let listeners = brokers.bound.lock();
            let (bound, _) = listeners.get(&(canonical(&broker), ListenerKind::Advertised))?;
            Some(format!("{name}://{}", brokers.config.address(bound, self.reached_at)))
        };
        let entries = setting.split(',').map(|entry| rewrite(entry).unwrap_or_else(|| entry.into()));
        *setting = StrBytes::from_string(entries.collect::<Vec<_>>().join(","));
    }
}
