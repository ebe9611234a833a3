//! Keeps clients to the APIs and versions whose offsets and addresses the proxy can translate.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Message;

use crate::kafka::client::METADATA_WITH_IDS;

const UNSUPPORTED_VERSION: i16 = 35;

/// The highest version of an API that clients may use, or `None` if it is withdrawn.
pub(crate) fn highest(key: i16) -> Option<i16> {
    use ApiKey::*;
    Some(match ApiKey::try_from(key).ok()? {
        ApiVersions => ApiVersionsRequest::VERSIONS.max,
        ConsumerGroupHeartbeat => ConsumerGroupHeartbeatRequest::VERSIONS.max,
        JoinGroup => JoinGroupRequest::VERSIONS.max,
        CreateTopics => CreateTopicsRequest::VERSIONS.max,
        DeleteGroups => DeleteGroupsRequest::VERSIONS.max,
        SyncGroup => SyncGroupRequest::VERSIONS.max,
        DeleteRecords => DeleteRecordsRequest::VERSIONS.max,
        DeleteTopics => DeleteTopicsRequest::VERSIONS.max,
        DescribeCluster => DescribeClusterRequest::VERSIONS.max,
        DescribeConfigs => DescribeConfigsRequest::VERSIONS.max,
        DescribeProducers => DescribeProducersRequest::VERSIONS.max,
        Fetch => FetchRequest::VERSIONS.max,
        FindCoordinator => FindCoordinatorRequest::VERSIONS.max,
        ListOffsets => ListOffsetsRequest::VERSIONS.max,
        Metadata => MetadataRequest::VERSIONS.max,
        OffsetCommit => OffsetCommitRequest::VERSIONS.max,
        OffsetFetch => OffsetFetchRequest::VERSIONS.max,
        OffsetForLeaderEpoch => OffsetForLeaderEpochRequest::VERSIONS.max,
        Produce => ProduceRequest::VERSIONS.max,
        TxnOffsetCommit => TxnOffsetCommitRequest::VERSIONS.max,
        // Later versions give the controllers' addresses.
        DescribeQuorum => 1,
        // The broker keeps a share group's offsets record by record.
        ShareGroupHeartbeat | ShareFetch | ShareAcknowledge | DescribeShareGroupOffsets | AlterShareGroupOffsets => {
            return None;
        }
        _ => i16::MAX,
    })
}

/// Lowers each API's highest version to [`highest`]. Lowest versions are never raised, because librdkafka infers a
/// broker's features from them.
pub(crate) fn cap(reply: &mut ApiVersionsResponse) {
    reply.api_keys.retain_mut(|api| {
        api.max_version = api.max_version.min(highest(api.api_key).unwrap_or(-1));
        api.max_version >= api.min_version
    });
}

/// A broker does not say which release it is, but each of these brought a new version of Fetch.
pub(crate) fn release(reply: &ApiVersionsResponse) -> &'static str {
    const RELEASES: [(i16, &str); 6] = [
        (18, "4.1 or later"),
        (17, "3.9 or 4.0"),
        (16, "3.7 or 3.8"),
        (15, "3.5 or 3.6"),
        (13, "3.1 to 3.4"),
        (12, "2.7 to 3.0"),
    ];
    let fetch = reply.api_keys.iter().find(|api| api.api_key == ApiKey::Fetch as i16).map_or(0, |api| api.max_version);
    RELEASES.iter().find(|(version, _)| fetch >= *version).map_or("before 2.7", |(_, release)| release)
}

pub(crate) fn has_topic_ids(reply: &ApiVersionsResponse) -> bool {
    reply.api_keys.iter().any(|api| api.api_key == ApiKey::Metadata as i16 && api.max_version >= METADATA_WITH_IDS)
}

/// What a broker tells a client whose ApiVersions request is too new. It goes out as version 0.
pub(crate) fn try_older() -> ApiVersionsResponse {
    let own = ApiVersion::default()
        .with_api_key(ApiKey::ApiVersions as i16)
        .with_max_version(ApiVersionsRequest::VERSIONS.max);
    ApiVersionsResponse::default().with_error_code(UNSUPPORTED_VERSION).with_api_keys(vec![own])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maxima_are_capped_and_what_cannot_be_translated_is_withdrawn() {
        let api = |key, min, max| ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max);
        let mut reply = ApiVersionsResponse::default().with_api_keys(vec![
            api(0, 0, 99),
            api(8, 2, 10),
            api(12, 0, 99),
            api(78, 1, 2),
            api(999, 0, 0),
        ]);
        cap(&mut reply);
        assert_eq!(reply.api_keys, [api(0, 0, 13), api(8, 2, 9), api(12, 0, 99)]);
    }
}
