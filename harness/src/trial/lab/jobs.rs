//! Labs that work side by side, each with proxies and copies of its own.

use futures_util::future::join_all;

use super::Lab;
use super::isolation::IsolationState;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::scratch_dir::ScratchDir;
use crate::trial::context::Context;

impl Lab<'_> {
    /// How many jobs may work at once.
    pub async fn jobs(&mut self) -> Result<usize, Failure> {
        let Some(jobs @ 2..) = self.context.settings.scope.jobs else { return Ok(1) };
        let interrupt = self.context.interrupt.clone();
        interrupt.guard(self.isolate()).await?;
        let settings = &self.context.settings;
        let obstacle = if !self.proxies.topology.kafka.is_empty() {
            "jobs would share their Kafka topics".into()
        } else if !self.copies.has_every_server() {
            "each job needs a copy of the database".into()
        } else if settings.reset.is_some() {
            "one job's --reset could disturb another".into()
        } else if !settings.network.listen.is_empty() {
            "jobs cannot share the port of --listen".into()
        } else if settings.junit.is_some() {
            "jobs would share the files of --junit".into()
        } else if let Err(obstacle) = self.copies.check_disk_for(jobs) {
            obstacle.to_string()
        } else {
            return Ok(jobs);
        };
        self.give_up_jobs(&obstacle);
        Ok(1)
    }

    pub fn give_up_jobs(&mut self, why: &str) {
        self.context.settings.scope.jobs = None;
        progress::line("one job", &self.context.secrets.mask(why));
        self.context.totals.warnings.insert(format!("The check went on with one job: {why}."));
    }

    /// Does `work` for all the inputs at once, each in a lab of its own.
    pub async fn side_by_side<I, T>(
        &mut self,
        inputs: &[I],
        work: impl AsyncFn(&mut Lab<'_>, &I) -> Result<T, Failure>,
    ) -> Result<Vec<Result<T, Failure>>, Failure> {
        self.copies.before_jobs().await?;
        let mut contexts: Vec<_> = inputs.iter().map(|_| self.context.for_job()).collect();
        let mut labs = vec![];
        for (context, number) in contexts.iter_mut().zip(1..) {
            labs.push(self.for_job(context, number).await?);
        }
        let results = join_all(labs.iter_mut().zip(inputs).map(|(lab, input)| work(lab, input))).await;
        for mut lab in labs {
            self.copies.absorb(&mut lab.copies).await;
        }
        contexts.into_iter().for_each(|context| self.context.totals.absorb(context.totals));
        Ok(results)
    }

    async fn for_job<'b>(&self, context: &'b mut Context, number: usize) -> Result<Lab<'b>, Failure> {
        let scratch_dir = ScratchDir::start("KILL")?;
        let proxies = self.proxies.for_job(&context.settings, scratch_dir.directory()).await?;
        Ok(Lab {
            copies: self.copies.for_job(proxies.own()),
            context,
            proxies,
            rewritten: self.rewritten.clone(),
            rehearsal: self.rehearsal.clone(),
            past_findings: self.past_findings.clone(),
            reproduction: None,
            are_tests_flaky: self.are_tests_flaky,
            recovered: Default::default(),
            accepted: self.accepted.clone(),
            isolation: IsolationState::on_copies_for_good(),
            scratch_dir,
            job: Some(number),
        })
    }
}
