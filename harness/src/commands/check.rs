//! `cotenant check`.

use super::cli::Suite;
use super::finish::{apply_accepted, run_and_report};
use crate::judge::change;
use crate::judge::check::judge;
use crate::report::accepted::Accepted;
use crate::settings::Settings;
use crate::settings::file::Config;
use crate::settings::scope::{Scope, ScopeOptions};
use crate::settings::shard::Shard;
use crate::support::environment::Environment;
use crate::support::error::{Exit, Failure};
use crate::trial::lab::Lab;
use crate::trial::out_dir::REHEARSAL;

pub async fn check(
    accept: bool,
    shard: Option<Shard>,
    scope: ScopeOptions,
    Suite { options, command }: Suite,
) -> Result<Exit, Failure> {
    let config = Config::load(options.config.as_deref())?;
    let scope = Scope::of(scope, config.scope())?;
    let mut change = scope.changed.as_deref().map(|base| change::since("--changed", base)).transpose()?;
    let settings = Settings {
        shard,
        scope,
        accepts_all: accept,
        ..Settings::merge(options, config, command, Environment::current())?
    };
    // A rehearsal that comes from a cache has no .gitignore beside it.
    if let Some((change, out)) = change.as_mut().zip(settings.out.canonicalize().ok()) {
        change.other_files.retain(|path| change.root.join(path) != out.join(REHEARSAL));
    }
    let path = settings.accepted.clone();
    let mut accepted = Accepted::load(&path)?;
    let judge = async |lab: &mut Lab<'_>| judge(lab, change.as_ref()).await;
    let report =
        run_and_report(settings, judge, |report| apply_accepted(report, &mut accepted, accept.then_some(&path)));
    Ok(report.await?.verdict.exit())
}
