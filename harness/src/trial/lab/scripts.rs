//! The user's `--setup` and `--reset` commands.

use super::Lab;
use crate::servers::Routing;
use crate::servers::isolation::Obstacle;
use crate::support::error::Failure;
use crate::support::process::Launch;
use crate::support::progress::Step;
use crate::trial::context::Context;

impl Lab<'_> {
    /// Runs `--reset`. If the run may be on a copy, the command goes through the proxy, which redirects and watches it
    /// as it does the suite.
    pub(super) async fn reset(&mut self, number: usize) -> Result<(), Failure> {
        let Some(script) = self.context.settings.reset.clone() else { return Ok(()) };
        let uses_proxy = if self.isolation.is_settled { self.copies.redirects() } else { self.copies.may_redirect() };
        self.proxies.own().inspect(|servers| servers.disconnect());
        if uses_proxy && let Some(servers) = self.proxies.own() {
            match servers.routing_only(self.script("reset", &script, number, Routing::ThroughPostgresProxy)).await {
                Err(Failure::Blocked(_)) if self.copies.redirects() => {
                    self.go_on_in_place(Obstacle::ResetFails).await?;
                    self.copies.prepare_later_run().await?;
                }
                result => return result,
            }
        }
        self.script("reset", &script, number, Routing::Direct).await
    }

    /// Runs the shell command of the option `name`.
    pub(super) async fn script(
        &self,
        name: &str,
        script: &str,
        number: usize,
        routing: Routing,
    ) -> Result<(), Failure> {
        let Context { settings, out, secrets, interrupt, .. } = &*self.context;
        let command = self.proxies.captured(&["/bin/sh".into(), "-c".into(), script.into()], routing);
        let log = out.log(number, name);
        let (environment, _) = self.proxies.environment(&settings.environment, routing);
        let _step = Step::start(name, "", true);
        let mut process = Launch {
            command: &command,
            environment: &environment,
            log: &log,
            live: false,
            secrets,
            scratch_dir: &self.scratch_dir,
        }
        .start()?;
        let status = interrupt.guard(process.exited()).await;
        let tail = process.finish().await?;
        match status? {
            status if status.success() => Ok(()),
            status => Err(Failure::Blocked(format!(
                "the --{name} command failed ({status}):\n{}",
                crate::support::text::last_lines(&tail, 8)
            ))),
        }
    }
}
