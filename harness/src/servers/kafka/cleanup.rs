//! Takes a cluster back as near as it can to what the plain run left. It acts only on what the proxy's footprint proves
//! to be the later runs' own.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_proxy::kafka::{Commit, Creation, Footprint, GroupFootprint};
use cotenant_proxy::kafka::{Partition, Real};
use cotenant_scenarios::Resource;

use super::Kafka;
use super::admin::Admin;
use super::backlog::Backlog;
use super::baseline::Baseline;

const UNKNOWN_MEMBER: &str = "a member did not join through the proxy";
const UNKNOWN_COMMIT: &str = "a commit did not come through the proxy";

#[derive(Default)]
pub struct Cleanup {
    pub deleted: BTreeSet<Resource>,
    /// What later runs created and is still there, by the reason.
    pub left: BTreeMap<String, Vec<Resource>>,
    /// The groups whose commits were moved past the records of later runs.
    pub moved: Vec<Resource>,
    /// The groups that may still have such records to read, by the reason.
    pub behind: BTreeMap<String, Vec<Resource>>,
}

impl Kafka {
    /// The runs from now on are later ones, if they were not already.
    pub async fn begin_later_runs(&self) {
        // Nothing on a throwaway broker is the user's.
        if self.ephemeral.is_none() && self.baseline.lock().is_none() {
            let baseline = Baseline::take(self).await;
            *self.baseline.lock() = Some(baseline);
            self.proxy.begin_footprint();
        }
    }

    pub async fn end_later_runs(&self, cleanup: &mut Cleanup, may_delete: bool) {
        let Some((baseline, mut footprint)) = self.baseline.lock().take().zip(self.proxy.end_footprint()) else {
            return;
        };
        if !may_delete {
            footprint.topics.values_mut().for_each(|topic| topic.creation = None);
            footprint.groups.retain(|_, group| group.is_new == Some(false));
        }
        let baseline = match baseline {
            Ok(baseline) => baseline,
            Err(why) => return cleanup.leave_all(&Baseline::default(), &footprint, &why),
        };
        if footprint.groups.is_empty() && baseline.new_topics(&footprint).is_empty() {
            return;
        }
        let mut admin = match Admin::open(self).await {
            Ok(admin) => admin,
            Err(why) => return cleanup.leave_all(&baseline, &footprint, &why),
        };
        for (name, topic) in &mut footprint.topics {
            admin.layout.topics.get(name).inspect(|now| topic.identified(now.id));
        }
        cleanup.groups(&mut admin, &baseline, &footprint).await;
        if may_delete {
            cleanup.topics(&mut admin, &baseline, &footprint).await;
        }
    }
}

impl Cleanup {
    fn leave_all(&mut self, baseline: &Baseline, footprint: &Footprint, why: &str) {
        let topics = baseline.new_topics(footprint).into_iter().map(|(topic, _)| Resource::topic(topic));
        for resource in topics.chain(baseline.new_groups(footprint).into_iter().map(Resource::group)) {
            self.note_deletion(resource, Err(why.into()));
        }
    }

    fn note_deletion(&mut self, resource: Resource, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => _ = self.deleted.insert(resource),
            Err(why) => self.left.entry(why).or_default().push(resource),
        }
    }

    async fn groups(&mut self, admin: &mut Admin<'_>, baseline: &Baseline, footprint: &Footprint) {
        let new = baseline.new_groups(footprint);
        for (name, group) in &footprint.groups {
            let resource = Resource::group(name);
            let vacated = vacate(admin, name, group).await;
            if new.contains(name.as_str()) {
                self.note_deletion(resource, async { delete_group(admin, vacated?, name, group).await }.await);
            } else if !group.earlier_commits.is_empty() {
                match catch_up(admin, vacated, name, group, footprint).await {
                    Ok(has_moved) => self.moved.extend(has_moved.then_some(resource)),
                    Err(why) => self.behind.entry(why).or_default().push(resource),
                }
            }
        }
    }

    async fn topics(&mut self, admin: &mut Admin<'_>, baseline: &Baseline, footprint: &Footprint) {
        let mut new = baseline.new_topics(footprint);
        new.retain(|(topic, _)| admin.layout.topics.contains_key(*topic));
        let is_asked = new.iter().any(|(_, creation)| *creation == Creation::Automatic);
        let creates_topics = if is_asked { creates_topics(admin).await } else { Ok(false) };
        new.retain(|(_, creation)| is_proven(*creation, &creates_topics) != Ok(false));
        if new.is_empty() {
            return;
        }
        let read_by_others = read_by_others(admin, footprint).await;
        for (topic, creation) in new {
            let outcome = match is_proven(creation, &creates_topics).and(read_by_others.as_ref().map_err(Clone::clone))
            {
                Ok(topics) if let Some(why) = topics.get(topic) => Err(why.to_string()),
                Ok(_) => delete_topic(admin, topic, footprint).await,
                Err(why) => Err(why),
            };
            self.note_deletion(Resource::topic(topic), outcome);
        }
    }
}

/// Whether a later run made the topic. Where brokers create none by themselves, it only asked for someone else's.
fn is_proven(creation: Creation, creates_topics: &Result<bool, String>) -> Result<bool, String> {
    match creation {
        Creation::Requested => Ok(true),
        Creation::Automatic => {
            creates_topics.clone().map_err(|why| format!("auto.create.topics.enable could not be read, as {why}"))
        }
    }
}

/// Removes the members that later runs left, since a consumer that was killed stays until its session times out.
/// Returns the group's coordinator.
async fn vacate(admin: &mut Admin<'_>, name: &str, group: &GroupFootprint) -> Result<i32, String> {
    let coordinator = admin.coordinator(name).await?;
    let members = admin.ask(coordinator, async |broker| broker.members(name).await).await?;
    if !members.iter().all(|member| group.members.contains(&member.id)) {
        return Err(UNKNOWN_MEMBER.into());
    }
    for member in &members {
        admin.ask(coordinator, async |broker| broker.remove_member(name, member).await).await?;
    }
    Ok(coordinator)
}

async fn delete_group(
    admin: &mut Admin<'_>,
    coordinator: i32,
    name: &str,
    group: &GroupFootprint,
) -> Result<(), String> {
    let commits = admin.ask(coordinator, async |broker| broker.commits(name).await).await?;
    if !commits.iter().all(|commit| group.has_made(commit)) {
        return Err(UNKNOWN_COMMIT.into());
    }
    admin.ask(coordinator, async |broker| broker.delete_group(name).await).await
}

/// Commits the end of each partition that later runs read with the group, where it was caught up before them and now lags
/// only by their records. Returns whether there was one. Only then does it matter how [`vacate`] went.
async fn catch_up(
    admin: &mut Admin<'_>,
    vacated: Result<i32, String>,
    group: &str,
    used: &GroupFootprint,
    footprint: &Footprint,
) -> Result<bool, String> {
    let coordinator = admin.coordinator(group).await?;
    let commits = admin.ask(coordinator, async |broker| broker.commits(group).await).await?;
    let (mut has_moved, mut is_stuck) = (false, false);
    // A consumer commits nothing for a partition that has had no record, so a topic's other partitions count too.
    let earlier = &used.earlier_commits;
    let mut topics = BTreeSet::from_iter(earlier.iter().map(|commit| &commit.partition.topic));
    // Someone else's consumer may read other topics under the same group id.
    topics.retain(|topic| used.has_committed_on(topic));
    let partitions = Vec::from_iter(topics.into_iter().flat_map(|topic| admin.partitions(topic)));
    for &(ref partition, leader) in &partitions {
        let (then, from) = (position(earlier, partition), position(&commits, partition));
        let appended = footprint.appended(partition);
        let is_by_others = |it: &Commit| it.partition == *partition && it.offset != then && !used.has_made(it);
        if appended.is_empty() || commits.iter().any(is_by_others) {
            continue;
        }
        let next = admin.ask(leader, async |broker| Backlog::first(broker, partition, then, appended).await).await?;
        if next == Backlog::OfOthers {
            // It lagged before the later runs came, and the suite may count on that.
            continue;
        }
        match admin.ask(leader, async |broker| Backlog::read(broker, partition, from, appended).await).await? {
            (Backlog::Empty, _) => {}
            (Backlog::OfOthers, _) => is_stuck |= appended.reaches(from),
            (Backlog::OfLaterRuns, end) => {
                let metadata = commits.iter().find(|it| it.partition == *partition).and_then(|it| it.metadata.clone());
                let commit = Commit { partition: partition.clone(), offset: end, metadata };
                admin.ask(vacated.clone()?, async |broker| broker.commit(group, &commit).await).await?;
                has_moved = true;
            }
        }
    }
    if is_stuck { Err("someone else's records are unread too".into()) } else { Ok(has_moved) }
}

/// Where a group with these commits may go on reading.
fn position(commits: &[Commit], partition: &Partition) -> Real {
    commits.iter().find(|commit| commit.partition == *partition).map_or(Real(0), |commit| commit.offset)
}

async fn creates_topics(admin: &mut Admin<'_>) -> Result<bool, String> {
    for node in admin.nodes() {
        if !admin.ask(node, async |broker| broker.creates_topics(node).await).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The topics with a commit or a consumer that is no later run's, and which of those it is.
async fn read_by_others(
    admin: &mut Admin<'_>,
    footprint: &Footprint,
) -> Result<BTreeMap<String, &'static str>, String> {
    let mut topics = BTreeMap::new();
    let unused = GroupFootprint::default();
    for node in admin.nodes() {
        for name in admin.ask(node, async |broker| broker.groups().await).await? {
            let group = footprint.groups.get(&name).unwrap_or(&unused);
            let mut members = admin.ask(node, async |broker| broker.members(&name).await).await?;
            members.retain(|member| !group.members.contains(&member.id));
            topics.extend(members.into_iter().flat_map(|member| member.topics).map(|topic| (topic, UNKNOWN_MEMBER)));
            let mut commits = admin.ask(node, async |broker| broker.commits(&name).await).await?;
            commits.retain(|commit| !group.has_made(commit));
            topics.extend(commits.iter().map(|commit| (commit.partition.topic.to_string(), UNKNOWN_COMMIT)));
        }
    }
    Ok(topics)
}

async fn delete_topic(admin: &mut Admin<'_>, topic: &str, footprint: &Footprint) -> Result<(), String> {
    for (partition, leader) in admin.partitions(topic) {
        let appended = footprint.appended(&partition);
        let read = admin.ask(leader, async |broker| Backlog::read(broker, &partition, Real(0), appended).await);
        if read.await?.0 == Backlog::OfOthers {
            return Err("a record did not come through the proxy".into());
        }
    }
    admin.ask(admin.layout.controller, async |broker| broker.delete_topic(topic).await).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_for_a_topic_proves_nothing_unless_the_brokers_create_topics() {
        let settings = [Ok(true), Ok(false), Err("it was refused".to_string())];
        let proofs = |creation| settings.each_ref().map(|setting| is_proven(creation, setting).ok());
        assert_eq!(proofs(Creation::Requested), [Some(true); 3]);
        assert_eq!(proofs(Creation::Automatic), [Some(true), Some(false), None]);
    }
}
