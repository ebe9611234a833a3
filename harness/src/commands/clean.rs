//! `cotenant clean`: removes what a killed cotenant left, by its ledger, its list of copies and the server's own records.

use std::path::Path;

use crate::settings::file::Config;
use crate::settings::options::Options;
use crate::settings::{DEFAULT_OUT, EPHEMERAL, Settings};
use crate::support::environment::Environment;
use crate::support::error::{Exit, Failure};
use crate::support::progress;
use crate::support::secrets::Secrets;
use crate::support::text::{printable, show};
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
    let is_listed = leftovers(&out)? != (0, 0);
    // With no scenario, no permission to write is asked for: it was given when the rows were inserted.
    let options = Options { scenario: vec!["none".into()], ..options };
    let cleaned = async {
        let mut settings = Settings::merge(options, config, vec![], Environment::current())?;
        settings.postgres.retain(|source| source.real().is_some());
        let (network, listens) = Default::default();
        let mut context = Context::open(Settings { kafka: vec![], setup: None, network, listens, ..settings })?;
        let opened = Lab::with(&mut context, async |_| Ok(())).await;
        opened.map_err(|failure| failure.masked(&context.secrets)).map(|()| context)
    };
    let cleaned = cleaned.await;
    if !is_listed {
        show(&format!("{} lists no foreign rows, and no copies.\n", printable(&out.to_string_lossy())));
    }
    let context = match cleaned {
        Err(failure @ (Failure::Usage(_) | Failure::Blocked(_))) if !is_listed => {
            progress::line("not asked", &format!("no server was asked for its own records of copies: {failure}"));
            return Ok(Exit::Clean);
        }
        cleaned => cleaned?,
    };
    let cleanup = &context.totals.foreign_rows;
    if is_listed {
        show(&format!("Foreign rows: {}.\n", crate::report::receipt(cleanup)));
    }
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
    totals.foreign_rows.left_behind.iter().for_each(|rows| progress::line("left", &format!("foreign rows, {rows}")));
    for (resource, how) in &totals.changed {
        progress::line("changed", &secrets.mask(&format!("{resource} {how}")));
    }
}
