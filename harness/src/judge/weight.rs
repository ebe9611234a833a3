//! How much each finding counts: whether it can happen today, and whether it fails the check.

use cotenant_scenarios::{FindingId, ScenarioId};

use super::rehearsal_warnings::other_users;
use crate::report::{Exposure, Finding, Severity};
use crate::settings::Neighbours;
use crate::settings::file::SeverityOverride;
use crate::trial::Trial;
use crate::trial::company::Company;
use crate::trial::lab::Lab;

pub fn weigh(findings: &mut Vec<Finding>, lab: &Lab<'_>, rehearsal: &Trial) {
    let (settings, company) = (&lab.context.settings, Company::of(rehearsal));
    findings.retain_mut(|finding| {
        let resource = finding.resource.as_ref();
        let is_latent = finding.needs_company()
            && resource.is_some_and(|it| {
                !company.is_live(finding.kind, &finding.test, it) && !lab.rehearsal.is_shared_by_others(it)
            });
        finding.exposure = Some(if is_latent { Exposure::Latent } else { Exposure::Live });
        finding.company =
            resource.filter(|_| finding.is_about_tenancy()).map(|it| other_users(rehearsal, &finding.test, it));
        let cannot_happen = is_latent && settings.neighbours == Neighbours::ThisSuite;
        finding.severity = match settings.severities.get(&finding.kind) {
            Some(SeverityOverride::Off) => return false,
            // A caught test keeps its finding, so that its verdict has an explanation.
            _ if cannot_happen && finding.trials == 0 => return false,
            _ if cannot_happen => Severity::Warning,
            Some(SeverityOverride::Error) => Severity::Error,
            Some(SeverityOverride::Warning) => Severity::Warning,
            None if finding.scenario.is_some_and(|scenario| settings.only_warns(scenario)) => Severity::Warning,
            None if finding.kind == FindingId::GROWTH && settings.is_strict => Severity::Error,
            None => finding.severity,
        };
        true
    });
}

/// Whether further runs may be made only to describe a finding better. If it may turn out to be a warning, they must not
/// use up a budget that the check needs to be clean.
pub fn may_spend_on(lab: &Lab<'_>, kind: FindingId, scenario: Option<ScenarioId>) -> bool {
    let settings = &lab.context.settings;
    let may_only_warn = settings.severities.contains_key(&kind)
        || settings.neighbours == Neighbours::ThisSuite
        || scenario.is_some_and(|scenario| settings.only_warns(scenario));
    settings.scope.budget.is_none() || !may_only_warn
}
