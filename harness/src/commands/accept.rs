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
    let (mut report, path) = (Report::load(&source)?, config.accepted());
    let mut accepted = Accepted::load(&path)?;
    let held = if !ids.is_empty() {
        let findings = ids.iter().map(|id| report.finding(id, &source)).collect::<Result<Vec<_>, _>>()?;
        accepted.add(findings, &path)?
    } else if let Some(reason) = report.reason.as_deref().and_then(|reason| reason.lines().next()) {
        return Err(Failure::Usage(format!(
            "the last check was not conclusive, so its findings may not be all. Give the ids of those to accept, or use \
             `check --accept`, which also accepts failing tests. It said: {reason}"
        )));
    } else {
        accepted.update(&mut report, &path)?
    };
    progress::line("accepted", &format!("{held} in {}; commit that file", path.display()));
    Ok(Exit::Clean)
}
