//! `cotenant explain`: what the last check did to one test, and what it did not.

use std::path::{Path, PathBuf};

use crate::report::{self, REPORT_FILE, Report};
use crate::settings::DEFAULT_OUT;
use crate::settings::file::Config;
use crate::support::error::{Exit, Failure};
use crate::support::text::{count, show};

const MOST_EXPLAINED: usize = 10;

pub fn explain(name: &str, out: Option<PathBuf>, config: Option<&Path>) -> Result<Exit, Failure> {
    let path = out.or(Config::load(config)?.out).unwrap_or_else(|| DEFAULT_OUT.into()).join(REPORT_FILE);
    let report = Report::load(&path)?;
    let tests: Vec<_> = match report.tests.iter().find(|test| test.name == name) {
        Some(exact) => vec![exact],
        None => report.tests.iter().filter(|test| test.name.contains(name)).collect(),
    };
    if tests.is_empty() {
        let all = count(report.tests.len(), "test");
        return Err(Failure::Usage(format!("none of the {all} in {} has `{name}` in its name", path.display())));
    }
    tests.iter().take(MOST_EXPLAINED).for_each(|test| show(&report::explain(&report, test)));
    if tests.len() > MOST_EXPLAINED {
        show(&format!("\n{} match. Give more of the name to see the others.\n", count(tests.len(), "test")));
    }
    Ok(Exit::Clean)
}
