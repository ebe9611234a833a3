//! The fuzz targets for what users and test runners write.

use cotenant_proxy::Endpoint;

use crate::address::{self, ClientTls, KafkaAddress, KafkaSecurity, Listens, PostgresAddress, Route};
use crate::runner::events::transcript_of;
use crate::runner::message::{Binary, Dialect};
use crate::runner::running_tests::RunningTests;
use crate::runner::{Results, junit_xml};
use crate::settings::env_file;
use crate::support::environment::Environment;

pub fn addresses(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = (KafkaAddress::parse(&text), Listens::parse(&[text.to_string()], 1, 1), address::passwords(&text));
    let _ = KafkaSecurity::of(&text, &Environment::default()).map(|security| security.login());
    let mut environment: Environment = env_file::parse(&text, &Environment::default()).into_iter().flatten().collect();
    crate::support::credentials::credentials_in(&text);
    environment.set("ANY", &*text);
    let Ok(server) = PostgresAddress::parse(&text, &environment) else { return };
    let _ = server.url();
    address::rewrite(
        &environment,
        &[Route {
            from: server.endpoint,
            user: Some(server.user),
            to: Endpoint::loopback(),
            tls: ClientTls::ProxyCa("roots".into()),
        }],
    );
}

pub fn runner_output(input: &[u8]) {
    let mut results = Results::new();
    let lines = input.split_inclusive(|&byte| byte == b'\n');
    for dialect in [Dialect::Go(Default::default()), Dialect::Libtest(Binary::at("suite-0".as_ref()))] {
        let mut transcript = transcript_of(dialect);
        let mut running = RunningTests::default();
        for line in lines.clone() {
            let messages = transcript.line(line, &mut vec![]).into_iter().chain(serde_json::from_slice(line).ok());
            messages.for_each(|message| running.handle(message, &mut results));
        }
        running.close(&mut results);
    }
    let _ = junit_xml::parse(input, &mut results);
    for file in ["a.go", "a.py", "a.js"] {
        crate::judge::change::scan::sleeps_in(file, &String::from_utf8_lossy(input));
    }
}
