package suites;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** On three brokers, every real record is seen once and in order. Each topic's group has its name. */
class ClusterTest {
  private static final int PARTITIONS = 3;

  private final String run = UUID.randomUUID().toString();
  private final Map<Integer, List<String>> sent = new HashMap<>();
  private final Map<Integer, List<String>> seen = new HashMap<>();
  private int sequence;
  private int strangers;

  @ParameterizedTest
  @ValueSource(strings = {"classic", "consumer"})
  void aGroupCommitsRestartsAndRebalances(String protocol) throws Exception {
    var topic = Clients.create(Clients.named(protocol), PARTITIONS, 3);
    var settings = new HashMap<String, Object>(Map.of("group.protocol", protocol, "max.poll.records", 4));
    if (protocol.equals("classic")) {
      settings.put("heartbeat.interval.ms", 200);
    }
    try (var producer = Clients.producer(Map.of())) {
      send(producer, topic, 30, true);
      try (var first = member(topic, settings)) {
        Clients.until(() -> poll(first) >= 10);
      }
      moveLeaders(topic);
      try (var second = member(topic, settings)) {
        Clients.until(() -> poll(second) >= 20);
        send(producer, topic, 30, true);
        try (var third = member(topic, settings)) {
          Clients.until(() -> poll(second) + poll(third) > 0 && !third.assignment().isEmpty());
          moveLeaders(topic);
          send(producer, topic, 30, true);
          Clients.until(() -> Math.max(poll(second), poll(third)) >= 90);
        }
      }
    }
    expectAllOnce(topic);
  }

  @Test
  void readCommittedSkipsAbortedTransactions() throws Exception {
    var topic = Clients.create(Clients.named("transactions"), PARTITIONS, 3);
    try (var producer = Clients.producer(Map.of("transactional.id", topic));
        var consumer = member(topic, Map.of("isolation.level", "read_committed"))) {
      producer.initTransactions();
      for (int round = 1; round <= 3; round++) {
        producer.beginTransaction();
        send(producer, topic, 6, false);
        poll(consumer);
        producer.abortTransaction();
        producer.beginTransaction();
        send(producer, topic, 6, true);
        producer.commitTransaction();
        moveLeaders(topic);
        int committed = round * 6;
        Clients.until(() -> poll(consumer) >= committed);
      }

      var ends = consumer.endOffsets(consumer.assignment());
      var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
      ends.forEach((partition, end) -> offsets.put(partition, new OffsetAndMetadata(end)));
      producer.beginTransaction();
      producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
      producer.commitTransaction();
      consumer.committed(ends.keySet()).forEach((partition, at) -> assertEquals(ends.get(partition), at.offset()));
    }
    expectAllOnce(topic);
  }

  @Test
  void deletingUpToARecordKeepsThatRecord() throws Exception {
    var partition = new TopicPartition(Clients.create(Clients.named("deletions"), 1, 3), 0);
    try (var producer = Clients.producer(Map.of()); var admin = Clients.admin(); var consumer = Clients.consumer(Map.of())) {
      var offsets = new ArrayList<Long>();
      for (var value : List.of("drop", "drop", "keep", "keep", "keep", "keep")) {
        offsets.add(producer.send(new ProducerRecord<>(partition.topic(), run, value)).get().offset());
      }
      admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(offsets.get(2)))).all().get();
      assertEquals(offsets.get(2), consumer.beginningOffsets(List.of(partition)).get(partition));
    }
  }

  private void expectAllOnce(String topic) {
    assertEquals(sent, seen);
    System.out.println(topic + (strangers > 0 ? " had strangers" : " was quiet"));
  }

  private void send(KafkaProducer<String, String> producer, String topic, int count, boolean isExpected) throws Exception {
    for (int end = sequence + count; sequence < end; sequence++) {
      var value = "{\"run\":\"" + run + "\",\"sequence\":" + sequence + "}";
      int partition = producer.send(new ProducerRecord<>(topic, sequence % PARTITIONS, null, value)).get().partition();
      if (isExpected) {
        sent.computeIfAbsent(partition, unused -> new ArrayList<>()).add(value);
      }
    }
  }

  /** It commits whenever it gives partitions up, which includes closing. */
  private KafkaConsumer<String, String> member(String topic, Map<String, Object> extra) {
    var settings = new HashMap<>(extra);
    settings.putAll(Map.of("group.id", topic, "auto.offset.reset", "earliest", "enable.auto.commit", false));
    var consumer = Clients.consumer(settings);
    consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
      @Override
      public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        consumer.commitSync();
      }

      @Override
      public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
    });
    return consumer;
  }

  /** Returns how many of this run's records have been seen so far. */
  private int poll(KafkaConsumer<String, String> consumer) {
    for (var record : consumer.poll(Clients.POLL)) {
      if (record.value().contains(run)) {
        seen.computeIfAbsent(record.partition(), unused -> new ArrayList<>()).add(record.value());
      } else {
        strangers++;
      }
    }
    return seen.values().stream().mapToInt(List::size).sum();
  }

  private void moveLeaders(String topic) throws Exception {
    try (var admin = Clients.admin()) {
      for (var info : admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions()) {
        var partition = new TopicPartition(topic, info.partition());
        var replicas = new ArrayList<>(info.replicas().stream().map(Node::id).toList());
        Collections.rotate(replicas, -1 - replicas.indexOf(info.leader().id()));
        admin.alterPartitionReassignments(Map.of(partition, Optional.of(new NewPartitionReassignment(replicas)))).all().get();
        Clients.until(() -> {
          try {
            admin.electLeaders(ElectionType.PREFERRED, Set.of(partition)).all().get();
          } catch (ExecutionException notYetOrAlready) {
            // The leader that the topic reports settles which.
          }
          var now = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
          return now.get(info.partition()).leader().id() == replicas.get(0);
        });
      }
    }
  }
}
