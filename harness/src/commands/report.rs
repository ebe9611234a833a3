//! `cotenant report`: what can be done with reports that have been saved.

use std::path::{Path, PathBuf};

use super::cli::{Document, ReportAction};
use super::finish::apply_accepted;
use crate::report::accepted::Accepted;
use crate::report::{self, REPORT_FILE, Report};
use crate::settings::file::Config;
use crate::settings::{DEFAULT_OUT, replay_options};
use crate::support::error::{Exit, Failure};
use crate::support::progress;
use crate::support::text::show;
use crate::trial::out_dir::OutDir;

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
    let out = out.or(config.out.clone()).unwrap_or_else(|| DEFAULT_OUT.into());
    let report = match action {
        Some(ReportAction::Merge { reports, accept }) => {
            let path = config.accepted();
            let mut report = report::merge(shards(&reports)?).map_err(Failure::Usage)?;
            // The shards have marked what was accepted, in case this job has no checkout.
            if accept || path.exists() {
                apply_accepted(&mut report, &mut Accepted::load(&path)?, accept.then_some(&path))?;
            }
            OutDir::open(&out)?.save_report(&report, false)?;
            report::annotate_for_github(&report);
            report
        }
        _ => Report::load(&out.join(REPORT_FILE))?,
    };
    show(&report::render(&report, Some(&replay_options(&out))));
    Ok(report.verdict.exit())
}

/// Loads the shards' reports. A job that died leaves none, and its shard then counts as missing.
fn shards(paths: &[PathBuf]) -> Result<Vec<Report>, Failure> {
    let files = paths.iter().map(|path| if path.is_dir() { path.join(REPORT_FILE) } else { path.clone() });
    let (found, absent): (Vec<_>, Vec<_>) = files.partition(|file| file.exists());
    absent.iter().for_each(|file| progress::line("missing", &file.to_string_lossy()));
    found.iter().map(|file| Report::load(file)).collect()
}
