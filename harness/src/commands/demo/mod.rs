//! `cotenant demo`: a real check of a small suite that is built into the binary.

mod ingest;
mod pair;
mod projection;
mod redrive;
pub mod suite;
mod wallet;

use std::collections::BTreeMap;

use cotenant_scenarios::{FindingId, ScenarioId};

use super::finish::run_and_report;
use crate::judge::check;
use crate::report::Verdict;
use crate::servers::ephemeral::kafka;
use crate::settings::file::Config;
use crate::settings::options::Options;
use crate::settings::{EPHEMERAL, Settings};
use crate::support::environment::Environment;
use crate::support::error::{Exit, Failure};
use crate::support::scratch_dir::ScratchDir;
use crate::support::text::{printable_lines, show};
use crate::trial::lab::Lab;

pub async fn demo() -> Result<Exit, Failure> {
    // The demo must not use the user's own servers or settings.
    let inherited = Environment::current();
    let names_a_server = |name: &str| {
        name.starts_with("PG")
            || name.starts_with("SPRING_KAFKA")
            || matches!(name, "DATABASE_URL" | "KAFKA_BROKERS" | "KAFKA_BOOTSTRAP_SERVERS" | "KAFKA_SECURITY_PROTOCOL")
    };
    let environment: Environment =
        inherited.iter().map(|(name, value)| (name, if names_a_server(name) { "" } else { value })).collect();
    let no_kafka = kafka::Tools::find(&environment).await.err();
    let pairs: Vec<_> = suite::PAIRS.iter().filter(|pair| no_kafka.is_none() || !pair.needs_kafka).collect();

    let scratch = ScratchDir::start("KILL")?;
    let own_path = std::env::current_exe().map_err(Failure::blocked("cannot find cotenant's own binary"))?;
    let kafka = if no_kafka.is_none() { vec![EPHEMERAL.into()] } else { vec![] };
    let options = Options {
        postgres: vec![EPHEMERAL.into()],
        kafka,
        scenario: ScenarioId::all()
            .filter(|it| it.is_default || it.finds == FindingId::LOST_UPDATE)
            .map(|it| it.to_string())
            .collect(),
        out: Some(scratch.directory().join("out")),
        ..Options::default()
    };
    let command = vec![own_path.to_string_lossy().into(), "demo-suite".into()];
    let settings = Settings { can_replay: false, ..Settings::merge(options, Config::default(), command, environment)? };

    pairs.iter().for_each(|pair| show(&format!("{}\n\n", pair.story)));
    if let Some(reason) = no_kafka {
        show(&format!("The Kafka tests are left out: {}\n\n", printable_lines(&reason.to_string())));
    }
    show("All are green, and the first of each pair will go wrong one day. This is `cotenant check` on them:\n\n");
    let report = run_and_report(settings, async |lab: &mut Lab<'_>| check::judge(lab, None).await, |_| Ok(())).await?;
    let expected: BTreeMap<_, _> =
        pairs.iter().flat_map(|pair| [(pair.flawed.0, Verdict::Caught), (pair.sound.0, Verdict::Survived)]).collect();
    if !report.tests.iter().map(|test| (&*test.name, test.verdict)).eq(expected) {
        return Err(Failure::Internal("the demo did not end as it should".into()));
    }
    show("\nAs expected, each flaw was caught and no fix was. Now try your own suite:\n\n  cotenant check -- pytest\n");
    Ok(Exit::Clean)
}
