//! `cotenant accept`: records findings of the last report, with no run.

use std::path::{Path, PathBuf};

use crate::report::accepted::Accepted;
use crate::report::{REPORT_FILE, Report};
use crate::settings::DEFAULT_OUT;
use crate::settings::file::Config;
use crate::support::error::{Exit, Failure};
use crate::support::progress;

pub fn accept(ids: &[String], out: Option<PathBuf>, config: Option<&Path>) -> Result<Exit, Failure> {
    let config = Config::load(config)?;
    let source = out.or(config.out.clone()).unwrap_or_else(|| DEFAULT_OUT.into()).join(REPORT_FILE);
    let (report, path) = (Report::load(&source)?, config.accepted());
    let named = ids.iter().map(|id| report.finding(id, &source)).collect::<Result<Vec<_>, _>>()?;
    let findings = if ids.is_empty() { report.findings.iter().collect() } else { named };
    if findings.is_empty() {
        progress::line("accept", &format!("{} has no findings", source.display()));
        return Ok(Exit::Clean);
    }
    // It removes no entry, since the report may be of a command that did not look for every finding.
    let held = Accepted::load(&path)?.add(findings, &path)?;
    progress::line("accepted", &format!("{held} in {}; commit that file", path.display()));
    Ok(Exit::Clean)
}
