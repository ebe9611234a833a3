//! The topics and groups that a cluster had before the later runs.

use std::collections::BTreeSet;

use cotenant_proxy::kafka::{Creation, Footprint};

use super::Kafka;
use super::admin::Admin;

#[derive(Default)]
pub(super) struct Baseline {
    topics: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Baseline {
    pub async fn take(kafka: &Kafka) -> Result<Self, String> {
        let mut admin = Admin::open(kafka).await?;
        let groups = admin.groups().await?;
        Ok(Self { topics: admin.layout.topics.into_keys().collect(), groups })
    }

    /// The topics that only later runs created. One that they deleted and made again is still the plain run's.
    pub fn new_topics<'a>(&self, footprint: &'a Footprint) -> Vec<(&'a str, Creation)> {
        let topics = footprint.topics.iter().filter(|(name, _)| !self.topics.contains(*name));
        topics.filter_map(|(name, topic)| Some((name.as_str(), topic.creation?))).collect()
    }

    pub fn new_groups<'a>(&self, footprint: &'a Footprint) -> BTreeSet<&'a str> {
        let groups = footprint.groups.iter().filter(|(name, _)| !self.groups.contains(*name));
        groups.filter(|(_, group)| group.is_new == Some(true)).map(|(name, _)| name.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_new_only_with_evidence_and_if_the_plain_run_did_not_leave_it() {
        let names = BTreeSet::from(["remade".to_string()]);
        let baseline = Baseline { topics: names.clone(), groups: names };
        let mut footprint = Footprint::default();
        for (name, is_new) in [("remade", Some(true)), ("made", Some(true)), ("used", Some(false)), ("unsure", None)] {
            footprint.group(name).is_new = is_new;
            footprint.topic(name).creation = (is_new == Some(true)).then_some(Creation::Requested);
        }
        assert_eq!(baseline.new_topics(&footprint), [("made", Creation::Requested)]);
        assert_eq!(baseline.new_groups(&footprint), ["made"].into());
    }
}
