//! Adds to each located finding whose line its statement is on, its fix, and code for that fix.

use cotenant_scenarios::FindingId;
use cotenant_scenarios::postgres::texts_beside_parameters;

use super::change::scan::is_test_code;
use super::language;
use crate::report::{Finding, Pattern, fix_for};

pub fn add(finding: &mut Finding) {
    finding.source = finding.sent_from.clone().filter(|place| !finding.is_sent_by_test && !is_test_code(&place.file));
    // A literal of the application's query is no test's to change.
    let literals = finding.trigger.as_deref().filter(|_| finding.source.is_some()).map(texts_beside_parameters);
    for shared in &mut finding.shared {
        shared.is_constant &= literals.iter().flatten().all(|literal| shared.cell.value.as_deref() != Some(literal));
    }
    finding.example = example(finding).map(String::from);
    finding.fix = Some(fix_for(finding));
}

fn example(finding: &Finding) -> Option<&'static str> {
    let place = finding.sleep.as_ref().map(|sleep| &sleep.location).or(finding.location.as_ref())?;
    let language = language::of(place.rsplit_once(':')?.0)?;
    let fixes = language.fixes.as_ref();
    match (finding.kind, finding.pattern) {
        (FindingId::SLEEP, None) => Some(language.waits),
        (FindingId::SLEEP, Some(Pattern::Race)) => Some(fixes?.awaits),
        (FindingId::UNORDERED, None | Some(Pattern::NoOrder)) => Some(fixes?.any_order),
        (FindingId::SHARED_NAME, _) => Some(fixes?.new_key),
        (FindingId::OWNS_TABLE, None) if finding.shared_constant().is_some() => Some(fixes?.new_key),
        (FindingId::OWNS_TABLE, None) if !finding.is_sent_by_test => Some(fixes?.own_rows),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cotenant_scenarios::Resource;

    use super::*;
    use crate::report::{ColumnValue, Place, SharedValue};

    #[test]
    fn only_a_value_that_the_test_gives_the_application_is_its_to_change() {
        let shared = |(column, value): (&str, &str)| SharedValue {
            cell: ColumnValue { column: column.into(), path: vec![], value: Some(value.into()) },
            is_constant: true,
            other_tests: vec![],
        };
        let mut finding = Finding {
            trigger: Some("SELECT FROM mail WHERE direction = 'out' AND desk = $1".into()),
            sent_from: Place::parse("mail.py:3"),
            shared: [("direction", "out"), ("desk", "front")].map(shared).into(),
            ..Finding::new(FindingId::OWNS_TABLE, "test_it", Some(Resource::table("mail")), None, 3)
        };
        add(&mut finding);
        assert!(finding.fix.unwrap().starts_with("give this test its own desk,"));
    }
}
