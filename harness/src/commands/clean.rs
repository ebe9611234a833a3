//! `cotenant clean`: removes what a killed cotenant left, by its ledger and its list of copies.

use std::path::Path;

use crate::settings::file::Config;
use crate::settings::options::Options;
use crate::settings::{DEFAULT_OUT, EPHEMERAL, Settings};
use crate::support::environment::Environment;
use crate::support::error::{Exit, Failure};
use crate::support::progress;
use crate::support::secrets::Secrets;
use crate::support::text::show;
use crate::trial::context::Context;
use crate::trial::lab::Lab;
use crate::trial::out_dir::OutDir;
use crate::trial::totals::RunTotals;

pub async fn clean(options: Options) -> Result<Exit, Failure> {
    let config = Config::load(options.config.as_deref())?;
    let out = options.out.clone().or(config.out.clone()).unwrap_or_else(|| DEFAULT_OUT.into());
    if out.exists()
        && let directories @ 1.. = OutDir::open(&out)?.remove_directories()
    {
        show(&format!("Removed {directories} of its temporary directories.\n"));
    }
    if leftovers(&out)? == (0, 0) {
        show(&format!(
            "{} lists no foreign rows, and no copies.\n",
            crate::support::text::printable(&out.to_string_lossy())
        ));
        return Ok(Exit::Clean);
    }
    // With no scenario, no permission to write is asked for: it was given when the rows were inserted.
    let options = Options { scenario: vec!["none".into()], ..options };
    let mut context = Context::open(Settings {
        kafka: vec![],
        setup: None,
        network: Default::default(),
        listens: Default::default(),
        ..Settings::merge(options, config, vec![], Environment::current())?
    })?;
    let opened = Lab::with(&mut context, async |_| Ok(())).await;
    opened.map_err(|failure| failure.masked(&context.secrets))?;
    let cleanup = &context.totals.receipt;
    show(&format!("Foreign rows: {}.\n", crate::report::receipt(cleanup)));
    warn_of(&context.totals, &context.secrets);
    Ok(if cleanup.left_behind.is_empty() { Exit::Clean } else { Exit::Blocked })
}

/// How many foreign rows, and how many copies, the output directory lists.
pub fn leftovers(out: &Path) -> Result<(usize, usize), Failure> {
    if !out.exists() {
        return Ok((0, 0));
    }
    let out = OutDir::open(out)?;
    let rows = out.ledger()?.entries().iter().filter(|entry| entry.server != EPHEMERAL).count();
    Ok((rows, out.copy_list()?.listed().len()))
}

/// Warns of rows left behind and of changed data, for a command that shows no report.
pub fn warn_of(totals: &RunTotals, secrets: &Secrets) {
    totals.receipt.left_behind.iter().for_each(|rows| progress::line("left", &format!("foreign rows, {rows}")));
    for (resource, how) in &totals.changed {
        progress::line("changed", &secrets.mask(&format!("{resource} {how}")));
    }
}
