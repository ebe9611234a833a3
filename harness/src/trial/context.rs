//! The state of one command that needs no server, so that a report can be written even if the servers fail.

use super::out_dir::{self, OutDir};
use super::totals::RunTotals;
use crate::settings::Settings;
use crate::support::debug_log;
use crate::support::error::Failure;
use crate::support::interrupt::Interrupt;
use crate::support::progress;
use crate::support::secrets::Secrets;

pub struct Context {
    pub settings: Settings,
    pub out: OutDir,
    pub secrets: Secrets,
    pub totals: RunTotals,
    pub interrupt: Interrupt,
}

impl Context {
    pub fn open(settings: Settings) -> Result<Self, Failure> {
        allow_many_descriptors();
        let secrets = Secrets::of(&settings);
        Ok(Self {
            interrupt: Interrupt::listen(settings.scope.budget)?,
            out: OutDir::open(&settings.out)?,
            secrets,
            totals: RunTotals::default(),
            settings,
        })
    }

    /// The context of one of several jobs. Its totals go back by [`RunTotals::absorb`].
    pub fn for_job(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            out: self.out.clone(),
            secrets: self.secrets.clone(),
            totals: self.totals.for_job(),
            interrupt: self.interrupt.clone(),
        }
    }

    pub fn start_debug_log(&self) -> Result<(), Failure> {
        let level = self.settings.environment.get(debug_log::LEVEL_VARIABLE);
        debug_log::open(&self.out.file(out_dir::DEBUG_LOG), level, &self.secrets)
    }

    /// Starts the debug log, and clears the previous results.
    pub fn begin(&self) -> Result<(), Failure> {
        self.start_debug_log()?;
        self.out.clear_results();
        progress::line("seed", &self.settings.seed.to_string());
        if self.settings.rules.writes_through {
            progress::line(
                "warning",
                "with --write-through, foreign records stay on their topics, marked with the header cotenant-foreign",
            );
        }
        Ok(())
    }
}

/// Raises the limit on open files. Each connection takes two, and a usual limit is 1,024 or 256.
fn allow_many_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = 2 * cotenant_proxy::MOST_CONNECTIONS as u64 + 1024;
    if limit.current.is_some_and(|current| current < wanted) {
        let _ =
            setrlimit(Resource::Nofile, Rlimit { current: Some(wanted.min(limit.maximum.unwrap_or(wanted))), ..limit });
    }
}
