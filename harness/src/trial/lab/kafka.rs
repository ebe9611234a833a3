//! The lab's part in leaving Kafka as one plain run does, and what the report says of that.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Resource;

use super::Lab;
use crate::servers::Servers;
use crate::servers::kafka::Cleanup;
use crate::support::progress;
use crate::support::text::count;

/// How many names a sentence gives.
const MOST_NAMED: usize = 5;

impl Lab<'_> {
    /// Notes how the clusters are, and from now on what the runs make on them.
    pub(super) async fn begin_later_runs_on_kafka(&self) {
        for cluster in self.proxies.own().into_iter().flat_map(Servers::kafka) {
            cluster.begin_later_runs().await;
        }
    }

    /// Has the next runs find each topic without the records of the runs so far, or else with them.
    pub(super) fn hide_earlier_records(&self, is_wanted: bool) {
        for cluster in self.proxies.own().into_iter().flat_map(Servers::kafka) {
            let model = self.rehearsal.models.kafka.get(&cluster.id).filter(|_| is_wanted);
            let rules = &self.context.settings.rules;
            cluster.proxy.hide_earlier_records(|topic| model.is_some_and(|it| it.may_shift_offsets(topic, rules)));
        }
    }

    /// Undoes what can be undone of the runs since [`Self::begin_later_runs_on_kafka`], if that was called.
    pub(super) async fn end_later_runs_on_kafka(&mut self) {
        let mut cleanup = Cleanup::default();
        for cluster in self.proxies.own().into_iter().flat_map(Servers::kafka) {
            // With no rehearsal, a run stands for the plain one, and the user may want what it produced.
            cluster.end_later_runs(&mut cleanup, self.rehearsal.has_run()).await;
        }
        let (topics, groups): (Vec<_>, Vec<_>) = cleanup.deleted.iter().partition(|resource| resource.is_topic());
        let counts = [(topics.len(), "topic"), (groups.len(), "group")].into_iter().filter(|(number, _)| *number > 0);
        let counts = Vec::from_iter(counts.map(|(number, noun)| count(number, noun)));
        if !counts.is_empty() {
            progress::line("deleted", &format!("{} that only later runs had created", counts.join(" and ")));
        }
        let totals = &mut self.context.totals;
        let are_throwaway = totals.servers.iter().filter(|server| server.kind == "kafka").all(|it| it.ephemeral);
        let is_gone =
            |resource: &Resource| cleanup.deleted.contains(resource) || (are_throwaway && resource.is_topic());
        totals.changed.retain(|(resource, _)| !is_gone(resource));
        totals.warnings.extend(warnings(&cleanup));
    }
}

fn warnings(Cleanup { left, moved, behind, .. }: &Cleanup) -> BTreeSet<String> {
    let reasons = |by_reason: &BTreeMap<String, Vec<Resource>>| {
        Vec::from_iter(by_reason.iter().map(|(why, resources)| format!("{}, because {why}", names(resources))))
            .join("; ")
    };
    let all = [
        ("Later runs created these, and they are still on Kafka", reasons(left)),
        (
            "Later runs left records unread. So that your next run does not take them, they were skipped for",
            names(moved),
        ),
        ("Your next run may take records that later runs left unread for", reasons(behind)),
    ];
    all.into_iter().filter(|(_, what)| !what.is_empty()).map(|(lead, what)| format!("{lead}: {what}.")).collect()
}

fn names(resources: &[Resource]) -> String {
    let named = Vec::from_iter(resources.iter().take(MOST_NAMED).map(ToString::to_string)).join(", ");
    match resources.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_warning_names_all_that_is_left_and_why() {
        let mut cleanup = Cleanup::default();
        cleanup.deleted.insert(Resource::topic("gone"));
        assert!(warnings(&cleanup).is_empty());
        cleanup.left.insert("of this".into(), ["a", "b", "c", "d", "e", "f", "g"].map(Resource::topic).into());
        cleanup.left.insert("of that".into(), vec![Resource::group("h")]);
        assert_eq!(
            Vec::from_iter(warnings(&cleanup)),
            ["Later runs created these, and they are still on Kafka: group:h, because of that; \
              topic:a, topic:b, topic:c, topic:d, topic:e and 2 more, because of this."]
        );
    }
}
