//! `cotenant report`: what can be done with reports that have been saved.

use std::path::{Path, PathBuf};

use super::{show, weigh};
use crate::accepted::{self, Accepted};
use crate::cli::{Document, ReportAction};
use crate::config::Config;
use crate::exit::{Exit, Failure};
use crate::out_dir::{self, OutDir};
use crate::progress;
use crate::report::{self, Report};
use crate::settings::{DEFAULT_OUT, replay_options};

pub fn execute(action: Option<ReportAction>, out: Option<PathBuf>, config: Option<&Path>) -> Result<Exit, Failure> {
    if let Some(ReportAction::Schema { of }) = action {
        let schema = match of {
            Document::Report => schemars::schema_for!(Report),
            Document::Config => schemars::schema_for!(Config),
        };
        show(&format!("{:#}\n", schema.to_value()));
        return Ok(Exit::Clean);
    }
    let config = Config::load(config)?;
    let out = out.or(config.out).unwrap_or_else(|| DEFAULT_OUT.into());
    let report = match action {
        Some(ReportAction::Merge { reports, accept }) => {
            let path = config.accepted.unwrap_or_else(|| accepted::DEFAULT_PATH.into());
            let mut report = report::merge(shards(&reports)?).map_err(Failure::Usage)?;
            // The shards have marked what was accepted, in case this job has no checkout.
            if accept || path.exists() {
                weigh(&mut report, &mut Accepted::load(&path)?, accept.then_some(&path))?;
            }
            report::save(&report, &OutDir::open(&out)?)?;
            report::tell_github(&report);
            report
        }
        _ => Report::load(&out.join(out_dir::REPORT))?,
    };
    show(&report::render(&report, Some(&replay_options(&out))));
    Ok(report.verdict.exit())
}

/// A job that died leaves no report, which makes its shard a missing one.
fn shards(paths: &[PathBuf]) -> Result<Vec<Report>, Failure> {
    let files = paths.iter().map(|path| if path.is_dir() { path.join(out_dir::REPORT) } else { path.clone() });
    let (found, absent): (Vec<_>, Vec<_>) = files.partition(|file| file.exists());
    absent.iter().for_each(|file| progress::line("missing", &file.to_string_lossy()));
    found.iter().map(|file| Report::load(file)).collect()
}
