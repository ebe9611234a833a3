//! How clients map keys to partitions. An application may rely on a key being where it belongs.

/// The defaults of Java, kafkajs and franz-go; of librdkafka; and of sarama and kafka-go.
const PARTITIONERS: [fn(&[u8], u32) -> u32; 3] = [
    |key, count| (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % count,
    |key, count| crc32fast::hash(key) % count,
    |key, count| {
        (key.iter().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)))
            .cast_signed()
            .unsigned_abs()
            % count
    },
];

/// The partitioners that agree with everything the suite has been seen to do.
pub struct Partitioners {
    candidates: Vec<fn(&[u8], u32) -> u32>,
    count: u32,
}

impl Partitioners {
    pub fn fitting(observed: &[(bytes::Bytes, i32)], count: usize) -> Self {
        let count = u32::try_from(count).unwrap_or(1).max(1);
        let fits = |partitioner: &fn(&[u8], u32) -> u32| {
            observed.iter().all(|(key, partition)| partitioner(key, count) == partition.cast_unsigned())
        };
        Self { candidates: PARTITIONERS.into_iter().filter(fits).collect(), count }
    }

    /// A penalty for the candidates that would put `key` on another partition. The likelier ones weigh more.
    pub fn penalty(&self, key: &[u8], partition: i32) -> u32 {
        self.candidates
            .iter()
            .fold(0, |sum, partitioner| sum * 2 + u32::from(partitioner(key, self.count) != partition.cast_unsigned()))
    }
}
