//! Finds a test that lists the database's tables, and fails while another has one of its short-lived tables.
//!
//! It can only meet such a table if the two can run at the same time.

use std::collections::BTreeSet;

use cotenant_scenarios::{ResourceKind, ScenarioId};

use crate::judge::confirm::Round;
use crate::judge::pass::Judged;
use crate::judge::tenancy::Tenancy;
use crate::support::error::Failure;
use crate::trial::Trial;
use crate::trial::habits::are_related;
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
    let all = traffic.among(rehearsal.followed.iter().map(|test| &**test));
    let catalogs = rehearsal.usage_report.uses.iter().filter(|(resource, _)| resource.is(ResourceKind::Catalog));
    let mut listers = BTreeSet::new();
    for uses in catalogs.flat_map(|(_, places)| places).filter(|uses| !uses.is_private) {
        let users = uses.by_tests.iter().filter_map(|it| Some((it.test()?, it)));
        // Which two tests meet differs from run to run, so it is enough that each ran beside some test.
        let users = Vec::from_iter(users.filter(|(test, _)| all.beside(test).is_some()));
        let makers = Vec::from_iter(users.iter().filter(|(_, it)| it.first_commit.is_some() && !it.leaves));
        let can_meet_one = |test: &str| makers.iter().any(|(maker, _)| !are_related(maker, test));
        listers.extend(users.iter().filter(|(test, it)| it.is_unkeyed && can_meet_one(test)).map(|(test, _)| *test));
    }
    listers
}
