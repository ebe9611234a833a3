//! The demo's suite. It is a process like any other suite's: it finds its servers in the environment, and sends test
//! events as the pytest plugin does.

use super::pair::Pair;
use super::{ingest, projection, redrive, wallet};
use crate::runner::message::{self, Message};
use crate::runner::{self, TestResult};
use crate::support::error::{Exit, Failure};

pub const PAIRS: [Pair; 4] = [ingest::PAIR, redrive::PAIR, projection::PAIR, wallet::PAIR];

pub async fn run() -> Result<Exit, Failure> {
    let mut events = message::connect(None, &[]).map_err(Failure::usage("this is for `cotenant demo` to start"))?;
    let mut send = |message: Message| message.send(&mut events).map_err(Failure::blocked("cannot report"));
    let selection = runner::selection();
    let mut exit = Exit::Clean;
    let has_kafka = std::env::var("KAFKA_BROKERS").is_ok_and(|brokers| !brokers.is_empty());
    let tests = PAIRS.iter().filter(|pair| has_kafka || !pair.needs_kafka).flat_map(|pair| [pair.flawed, pair.sound]);
    for (name, test) in tests.filter(|(name, _)| selection.iter().all(|only| only.iter().any(|wanted| wanted == name)))
    {
        send(Message::Start { test: name.into(), parent: None })?;
        let result = test().await.unwrap_or_else(|error| TestResult::failed(error.to_string()));
        ingest::finish_closing().await;
        if result.has_failed() {
            exit = Exit::Findings;
        }
        send(Message::Finish { test: name.into(), result })?;
    }
    Ok(exit)
}
