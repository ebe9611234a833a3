//! Copies for jobs that run side by side. They come from the same templates, and each has a name of its own.

use super::{Containment, ServerCopies};
use crate::address::is_this_machine;
use crate::servers::isolation::{CopyList, Obstacle};
use crate::servers::postgres::Postgres;
use crate::support::error::Failure;

impl ServerCopies {
    pub fn check_disk_for(&self, jobs: usize) -> Result<(), Obstacle> {
        let Some(survey) = self.survey.as_ref().filter(|_| is_this_machine(&self.state.server.endpoint)) else {
            return Ok(());
        };
        self.copied().try_for_each(|database| survey.check_disk(database, jobs as u64))
    }

    /// Jobs then start where the last run's sequences stood.
    pub async fn note_sequences(&mut self) -> Result<(), Failure> {
        let admin = self.admin_outside_copied().await?;
        let mut result = Ok(());
        for template in self.templates.values_mut() {
            result = result.and(template.note_sequences(&admin).await);
        }
        result.map_err(|error| self.failure(&error))
    }

    /// `server` is this one behind the job's proxy. Even on a throwaway server, a job's copies stand beside their source.
    pub fn for_job(&self, server: &Postgres) -> Self {
        let mut containment = Containment::new(self.containment.is_wanted);
        containment.is_job = true;
        Self {
            state: server.state.clone(),
            major_version: self.major_version,
            is_throwaway: false,
            is_kept_as_set_up: false,
            ruled_out: None,
            survey: None,
            copyable: self.copyable.clone(),
            templates: self.templates.iter().map(|(source, it)| (source.clone(), it.for_job(source))).collect(),
            unrehearsed: None,
            containment,
        }
    }

    /// Drops a job's copies. Any that cannot be dropped stay in the list, and go with the templates.
    pub async fn absorb(&mut self, job: &mut Self, list: &mut CopyList) {
        if let Ok(admin) = job.admin_outside_copied().await {
            for template in job.templates.values_mut() {
                let _ = template.drop_copy(&admin, list).await;
            }
        }
        for (source, of_job) in &job.templates {
            self.templates.get_mut(source).into_iter().for_each(|own| own.absorb(of_job));
        }
        let mut routing = self.state.routing();
        routing.touched.merge(std::mem::take(&mut job.state.routing().touched));
        for (database, sessions) in &job.state.routing().sessions {
            *routing.sessions.entry(database.clone()).or_default() += sessions;
        }
    }
}
