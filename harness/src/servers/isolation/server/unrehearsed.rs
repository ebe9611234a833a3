//! A copy of the database from before the rehearsal.
//!
//! A test that fails a quiet run on a copy either trips over what the rehearsal left, or has noticed the copy. A run on
//! this one tells which, and spares the real database a second run. `siblings` starts from it too, so that a test meets
//! only what the chosen tests leave.

use super::ServerCopies;
use crate::servers::isolation::CopyList;
use crate::servers::isolation::create::LARGEST_LOGGED_BYTES;
use crate::servers::isolation::template::{Template, Use};
use crate::support::error::Failure;

impl ServerCopies {
    /// It is made only where that is cheap and cannot get in the rehearsal's way.
    pub async fn keep_unrehearsed(&mut self, list: &mut CopyList) -> Result<(), Failure> {
        if !self.may_redirect() {
            return Ok(());
        }
        let name = self.state.server.database.clone();
        let admin = self.admin(&[&name]).await?;
        let survey = admin.settled_survey(&[&name]).await.map_err(|error| self.failure(&error))?;
        let original = survey.databases.get(&name).filter(|it| it.bytes <= LARGEST_LOGGED_BYTES && !it.has_other_roles);
        if let Some(original) = original.filter(|_| self.check_now(&admin, &survey, &name).is_ok()) {
            self.unrehearsed =
                Template::of(&admin, list, (&name, original), Use::Redirect).await.ok().map(Template::exact);
        }
        Ok(())
    }

    pub fn has_unrehearsed(&self) -> bool {
        self.unrehearsed.is_some()
    }

    /// Leads the next run there. Returns whether all that the run finds on this server is then as the rehearsal found it.
    pub async fn lead_to_unrehearsed(&mut self, list: &mut CopyList) -> Result<bool, Failure> {
        let (name, admin) = (self.state.server.database.clone(), self.admin_outside_copied().await?);
        let Some(template) = self.unrehearsed.as_mut().filter(|_| self.templates.contains_key(&name)) else {
            return Ok(false);
        };
        let is_ready = template.renew(&admin, list).await.is_ok();
        self.state.routing().copies.extend(is_ready.then(|| (name, template.copy.clone())));
        Ok(is_ready && self.templates.len() == 1)
    }
}
