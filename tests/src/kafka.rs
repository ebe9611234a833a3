//! A standing Apache Kafka cluster.

use std::sync::LazyLock;

use crate::keeper::Keeper;
use crate::{certificate, free_port, installed, tool, wait_until};

pub struct Kafka {
    /// The first broker only, so that clients must learn of the others.
    pub brokers: String,
    /// The same broker's listener for SASL, where the login is `tester` and `sesame`.
    pub sasl_brokers: String,
    /// And for SASL_SSL, with SCRAM-SHA-256.
    pub tls_brokers: String,
    _keeper: Keeper,
}

impl Kafka {
    pub fn start(brokers: usize) -> Self {
        Self::on((0..brokers).map(|_| [free_port(); 2]))
    }

    /// One broker that tells clients to use the port of a TCP proxy, which must be up.
    pub fn behind(own: u16, proxy: u16) -> Self {
        Self::on([[own, proxy]].into_iter())
    }

    /// For each broker, its plain port and the one that it advertises for that.
    fn on(plain: impl Iterator<Item = [u16; 2]>) -> Self {
        let ports: Vec<_> = plain.map(|[own, advertised]| (advertised, free_port(), free_port(), own)).collect();
        let mut arguments = vec![installed("kafka") + "/libs", certificate(""), free_port().to_string()];
        arguments.extend(ports.iter().map(|(plain, sasl, tls, own)| format!("{own}:{plain}:{sasl}:{tls}")));
        let (keeper, _) = Keeper::start(include_str!("kafka.sh"), &arguments);
        wait_for_groups(&format!("127.0.0.1:{}", ports[0].0));
        Self {
            brokers: format!("127.0.0.1:{}", ports[0].0),
            sasl_brokers: format!("127.0.0.1:{}", ports[0].1),
            tls_brokers: format!("localhost:{}", ports[0].2),
            _keeper: keeper,
        }
    }

    /// Kafka 2.7, without SASL or TLS.
    pub fn old() -> Self {
        let (port, zookeeper) = (free_port().to_string(), free_port().to_string());
        let brokers = format!("127.0.0.1:{port}");
        let (keeper, _) = Keeper::start(include_str!("old_kafka.sh"), &[installed("old-kafka"), port, zookeeper]);
        wait_for_groups(&brokers);
        Self { brokers, sasl_brokers: String::new(), tls_brokers: String::new(), _keeper: keeper }
    }

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| Kafka::start(1));
        &SHARED
    }
}

/// The first group would otherwise wait for the offsets topic to be made.
fn wait_for_groups(brokers: &str) {
    let first_group = "import sys, confluent_kafka as k; k.Consumer({'bootstrap.servers': sys.argv[1], 'group.id': 'first'}).committed([k.TopicPartition('none', 0)], 120)";
    let mut join = tool("python3");
    join.args(["-c", first_group, brokers]);
    wait_until("groups have a coordinator", || join.output().unwrap().status.success());
}
