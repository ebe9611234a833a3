//! Adds to each located finding whose line its statement is on, its fix, and code for that fix.

use cotenant_scenarios::FindingId;

use super::change::scan::is_test_code;
use super::language;
use crate::report::{Finding, Pattern, fix_for};

pub fn add(finding: &mut Finding) {
    finding.source = finding.sent_from.clone().filter(|place| !finding.is_sent_by_test && !is_test_code(&place.file));
    finding.example = example(finding).map(String::from);
    finding.fix = Some(fix_for(finding));
}

fn example(finding: &Finding) -> Option<&'static str> {
    let place = finding.sleep.as_ref().map(|sleep| &sleep.location).or(finding.location.as_ref())?;
    let language = language::of(place.rsplit_once(':')?.0)?;
    let fixes = language.fixes.as_ref();
    match (finding.kind, finding.pattern) {
        (FindingId::SLEEP, None) => Some(language.advice),
        (FindingId::SLEEP, Some(Pattern::Race)) => Some(fixes?.awaits),
        (FindingId::UNORDERED, None | Some(Pattern::NoOrder)) => Some(fixes?.any_order),
        (FindingId::SHARED_NAME, _) => Some(fixes?.new_key),
        (FindingId::OWNS_TABLE, None) if finding.shared_constant().is_some() => Some(fixes?.new_key),
        (FindingId::OWNS_TABLE, None) if !finding.is_sent_by_test => Some(fixes?.own_rows),
        _ => None,
    }
}
