//! Keeps clients to the APIs and versions whose offsets and addresses the proxy can translate.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, VersionRange};

pub(crate) const METADATA_WITH_IDS: i16 = 10;
const UNSUPPORTED_VERSION: i16 = 35;

/// The highest version of an API that clients may use, or `None` if it is withdrawn.
pub(crate) fn highest(key: i16) -> Option<i16> {
    range(key).map(|range| range.max)
}

fn range(key: i16) -> Option<VersionRange> {
    use ApiKey::*;
    Some(match ApiKey::try_from(key).ok()? {
        ApiVersions => ApiVersionsRequest::VERSIONS,
        ConsumerGroupHeartbeat => ConsumerGroupHeartbeatRequest::VERSIONS,
        JoinGroup => JoinGroupRequest::VERSIONS,
        CreateTopics => CreateTopicsRequest::VERSIONS,
        DeleteGroups => DeleteGroupsRequest::VERSIONS,
        SyncGroup => SyncGroupRequest::VERSIONS,
        DeleteRecords => DeleteRecordsRequest::VERSIONS,
        DeleteTopics => DeleteTopicsRequest::VERSIONS,
        DescribeCluster => DescribeClusterRequest::VERSIONS,
        DescribeConfigs => DescribeConfigsRequest::VERSIONS,
        DescribeProducers => DescribeProducersRequest::VERSIONS,
        EndTxn => EndTxnRequest::VERSIONS,
        Fetch => FetchRequest::VERSIONS,
        FindCoordinator => FindCoordinatorRequest::VERSIONS,
        ListOffsets => ListOffsetsRequest::VERSIONS,
        Metadata => MetadataRequest::VERSIONS,
        OffsetCommit => OffsetCommitRequest::VERSIONS,
        OffsetFetch => OffsetFetchRequest::VERSIONS,
        OffsetForLeaderEpoch => OffsetForLeaderEpochRequest::VERSIONS,
        Produce => ProduceRequest::VERSIONS,
        TxnOffsetCommit => TxnOffsetCommitRequest::VERSIONS,
        // Later versions give the controllers' addresses.
        DescribeQuorum => VersionRange { min: 0, max: 1 },
        // The broker keeps a share group's offsets record by record.
        ShareGroupHeartbeat | ShareFetch | ShareAcknowledge | DescribeShareGroupOffsets | AlterShareGroupOffsets => {
            return None;
        }
        _ => VersionRange { min: 0, max: i16::MAX },
    })
}

/// Whether the proxy reads this API, and the codec no longer has this version of it. Brokers before 4.0 take them.
pub(crate) fn is_too_old(key: i16, version: i16) -> bool {
    range(key).is_some_and(|range| version < range.min)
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
