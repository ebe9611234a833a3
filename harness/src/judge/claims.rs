//! Checks what the user has declared about ownership against what the rehearsal showed.

use std::collections::BTreeSet;

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::{Actor, Claim, Resource, Span};

use crate::report::{ClaimReport, Finding};
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::{Plan, Trial, TrialRunner};

impl ClaimReport {
    pub fn of(claim: &Claim, rehearsal: &Trial) -> Self {
        let Claim { resource, owner, reason } = claim.clone();
        let resource_found = resources(claim, rehearsal).next().is_some();
        let owner_found = !owners(claim, rehearsal).is_empty();
        Self { resource, owner, reason, resource_found, owner_found }
    }
}

fn resources<'a>(claim: &Claim, rehearsal: &'a Trial) -> impl Iterator<Item = &'a Resource> {
    let used: BTreeSet<_> = rehearsal.usage_report.visits.keys().chain(rehearsal.usage_report.outside.keys()).collect();
    used.into_iter().filter(|resource| claim.covers(resource.as_str()))
}

fn owners<'a>(claim: &Claim, rehearsal: &'a Trial) -> BTreeSet<&'a String> {
    rehearsal.results.keys().filter(|test| claim.is_owned_by(std::slice::from_ref(test))).collect()
}

/// Finds the claims that do not hold. It runs tests again only if parallel tests in one process leave it unclear which
/// of them used a resource.
pub async fn collisions(
    trial_runner: &mut impl TrialRunner,
    claims: &[Claim],
    rehearsal: &Trial,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = vec![];
    for (at, claim) in claims.iter().enumerate() {
        findings.extend(claims[..at].iter().filter_map(|earlier| conflict_between(earlier, claim, rehearsal)));
        for resource in resources(claim, rehearsal) {
            if let Some(writes) = rehearsal.usage_report.outside.get(resource) {
                let evidence = format!(
                    "Something outside the proxy made {} or more to it during the rehearsal.",
                    count(*writes, "write")
                );
                findings.push(Finding::collision(&claim.owner, resource.clone(), evidence));
            }
            findings.extend(use_by_others(trial_runner, claim, resource, rehearsal).await?);
        }
    }
    let mut ids = BTreeSet::new();
    findings.retain(|finding| ids.insert(finding.id.clone()));
    Ok(findings)
}

/// A finding if two claims give one resource to different owners. It is not enough that their globs could match the
/// same name.
fn conflict_between(first: &Claim, second: &Claim, rehearsal: &Trial) -> Option<Finding> {
    let tests = owners(first, rehearsal);
    let names = |a: &Claim, b: &Claim| a.is_owned_by(std::slice::from_ref(&b.owner));
    let may_be_one = !tests.is_empty() || names(first, second) || names(second, first);
    if first.owner == second.owner || (may_be_one && tests == owners(second, rehearsal)) {
        return None;
    }
    let named = [first, second].map(|claim| Resource::parse(&claim.resource));
    let resource =
        resources(first, rehearsal).chain(&named).find(|it| first.covers(it.as_str()) && second.covers(it.as_str()))?;
    let evidence = format!("So does {}, with the claim on {}.", first.owner, first.resource);
    Some(Finding::collision(&second.owner, resource.clone(), evidence))
}

/// A finding if another test or process used `resource` while the claim's owner did.
async fn use_by_others(
    trial_runner: &mut impl TrialRunner,
    claim: &Claim,
    resource: &Resource,
    rehearsal: &Trial,
) -> Result<Option<Finding>, Failure> {
    if claim.owner == "*" {
        return Ok(None);
    }
    let Some(visits) = rehearsal.usage_report.visits.get(resource) else {
        return Ok(None);
    };
    let is_owner = |test: &&String| claim.is_owned_by(std::slice::from_ref(test));
    let test_accesses = visits.0.iter().filter(|(user, _)| user.stranger.is_none());
    let owner_spans =
        test_accesses.flat_map(|(user, span)| user.tests.iter().filter(is_owner).map(move |owner| (owner, span)));
    let mut suspects = BTreeSet::new();
    let mut doubted = None;
    for (owner, span) in owner_spans {
        let owned_span = rehearsal.spans.get(owner).map_or(*span, |test| test.with(*span));
        let is_meanwhile = |(_, span): &(&Actor, &Span)| span.overlaps(owned_span);
        for (Actor { tests, stranger }, _) in visits.0.iter().filter(is_meanwhile) {
            let others: Vec<_> =
                tests.iter().filter(|test| !is_owner(test) && !TestName(owner).is_within(test)).collect();
            let evidence = match (stranger, &others[..]) {
                (Some(process), _) => {
                    format!("A process that belongs to no test ({process}) used it at the same time.")
                }
                (_, [other, ..]) if others.len() == tests.len() && others.len() == 1 => {
                    format!("{other} used it at the same time.")
                }
                (_, []) => continue,
                _ => {
                    suspects.extend(others.into_iter().cloned());
                    doubted.get_or_insert(owner);
                    continue;
                }
            };
            return Ok(Some(Finding::collision(owner, resource.clone(), evidence)));
        }
    }
    let Some(owner) = doubted else { return Ok(None) };
    let without_owner = trial_runner.run(Plan::new("claims", &[]).only(&Vec::from_iter(suspects))).await?;
    let users = without_owner.usage_report.visits.get(resource).into_iter().flat_map(|visits| visits.0.keys());
    let user =
        users.filter(|user| user.stranger.is_none() && !user.tests.is_empty()).min_by_key(|user| user.tests.len());
    Ok(user.map(|user| {
        Finding::collision(
            owner,
            resource.clone(),
            format!("{} ran beside it, and uses it too.", user.tests.join(" or ")),
        )
    }))
}
