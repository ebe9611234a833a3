//! Finds a test that lists the database's tables, and fails while another has one of its short-lived tables.
//!
//! It can only meet such a table if the two run at the same time, so they must have done so in the rehearsal.

use std::collections::BTreeSet;

use cotenant_scenarios::{ResourceKind, ScenarioId};

use crate::judge::confirm::Round;
use crate::judge::pass::Judged;
use crate::judge::tenancy::Tenancy;
use crate::support::error::Failure;
use crate::trial::Trial;
use crate::trial::lab::Lab;
use crate::trial::overlaps::Traffic;

/// Returns whether there was a test to try.
pub async fn judge(lab: &mut Lab<'_>, rehearsal: &Trial, judged: &mut Judged) -> Result<bool, Failure> {
    let (listers, mut tests) = (listers(rehearsal), judged.open(rehearsal));
    tests.retain(|test| listers.contains(test));
    if tests.is_empty() || !lab.has_copies().await? {
        return Ok(false);
    }
    let round = Round { rehearsal, scenarios: &[ScenarioId::SIBLINGS], tests: &tests, selects: true };
    judged.examine(lab, &Tenancy, round).await.map(|_| true)
}

fn listers(rehearsal: &Trial) -> BTreeSet<&String> {
    let traffic = Traffic::of(rehearsal);
    let catalogs = rehearsal.usage_report.uses.iter().filter(|(resource, _)| resource.is(ResourceKind::Catalog));
    let mut listers = BTreeSet::new();
    for uses in catalogs.flat_map(|(_, places)| places).filter(|uses| !uses.is_private) {
        let users = uses.by_tests.iter().filter_map(|it| Some((it.test()?, it)));
        let makers = users.clone().filter(|(_, it)| it.first_commit.is_some() && !it.leaves);
        let makers = traffic.among(makers.map(|(test, _)| &**test));
        listers.extend(users.filter(|(test, it)| it.is_unkeyed && makers.beside(test).is_some()).map(|(test, _)| test));
    }
    listers
}
