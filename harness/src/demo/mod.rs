//! `cotenant demo`: a real check of a small suite that is built into the binary.

pub mod suite;

use crate::cli::Options;
use crate::commands::{check, conduct, show};
use crate::config::Config;
use crate::environment::Environment;
use crate::exit::{Exit, Failure};
use crate::settings::{EPHEMERAL, Settings};
use crate::verdict::Verdict;
use crate::watchdog::Watchdog;

const INTRODUCTION: &str = "\
Two tests each ingest a batch of two lines, and then count them. Both are green.

  counts_the_whole_table   SELECT count(*) FROM batch_lines
  counts_its_own_batch     SELECT count(*) FROM batch_lines WHERE batch_id = $1

The first will flake on the day that anything else writes to the table. This is `cotenant check`
on them, with a throwaway Postgres:

";

const EXPECTED: [(&str, Verdict); 2] =
    [("counts_its_own_batch", Verdict::Survived), ("counts_the_whole_table", Verdict::Caught)];

pub async fn demo() -> Result<Exit, Failure> {
    let scratch = Watchdog::start("KILL")?;
    let own_path = std::env::current_exe().map_err(Failure::blocked("cannot find cotenant's own binary"))?;
    let options =
        Options { postgres: vec![EPHEMERAL.into()], out: Some(scratch.directory().join("out")), ..Options::default() };
    // The user's own server and settings have no part in it.
    let inherited = Environment::current();
    let blanked = inherited
        .iter()
        .map(|(name, value)| (name, if name.starts_with("PG") || name == "DATABASE_URL" { "" } else { value }));
    let command = vec![own_path.to_string_lossy().into(), "demo-suite".into()];
    let settings =
        Settings { can_replay: false, ..Settings::merge(options, Config::default(), command, blanked.collect())? };

    show(INTRODUCTION);
    let report = conduct(settings, check::judge).await?;
    if !report.tests.iter().map(|test| (&*test.name, test.verdict)).eq(EXPECTED) {
        return Err(Failure::Internal("the demo did not end as it should".into()));
    }
    show(
        "\nAs expected, the flawed test was caught and its fix was not. Now try your own suite:\n\n  cotenant check -- pytest\n",
    );
    Ok(Exit::Clean)
}
