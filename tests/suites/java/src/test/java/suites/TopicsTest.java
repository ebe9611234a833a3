package suites;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.Predicate;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Each flawed test assumes that it owns a topic. The sound ones make the same points without. */
class TopicsTest {
  private static final String DLQ = Clients.named("dlq");

  private final KafkaProducer<String, String> producer = Clients.producer(Map.of("compression.type", "snappy"));
  private final KafkaConsumer<String, String> consumer =
      Clients.consumer(Map.of("max.poll.records", 1, "fetch.max.wait.ms", 200));
  private final String key = "order-" + UUID.randomUUID();

  @BeforeAll
  static void createTopic() throws Exception {
    Clients.create(DLQ, 1, 1);
  }

  @AfterEach
  void close() {
    producer.close();
    consumer.close();
  }

  @Test
  void flawedDrainUntilIdle() throws Exception {
    readFrom(DLQ, end());
    park(DLQ, key);
    assertTrue(drain(Duration.ofSeconds(1)).contains(key));
  }

  @Test
  void flawedFirstRecordIsMine() throws Exception {
    readFrom(DLQ, end());
    park(DLQ, key);
    assertEquals(List.of(key), until(record -> true));
  }

  @Test
  void flawedCountSinceIStarted() throws Exception {
    readFrom(DLQ, end());
    park(DLQ, "order-" + UUID.randomUUID());
    park(DLQ, key);
    assertEquals(2, until(record -> record.key().equals(key)).size());
  }

  @Test
  void soundFilterOnMyKey() throws Exception {
    var mine = List.of("constant-1", "constant-2");
    readFrom(DLQ, end());
    park(DLQ, mine.get(0));
    park(DLQ, mine.get(1));
    assertEquals(mine, until(record -> record.key().equals(mine.get(1))).stream().filter(mine::contains).toList());
  }

  @Test
  void soundSeekToMyOffset() throws Exception {
    readFrom(DLQ, park(DLQ, key));
    assertEquals(List.of(key), until(record -> true));
  }

  @Test
  void soundReadToASnapshot() throws Exception {
    readFrom(DLQ, end());
    park(DLQ, key);
    long end = end();
    assertTrue(until(record -> record.offset() == end - 1).contains(key));
  }

  @Test
  void soundCreatedTopicOfMyOwn() throws Exception {
    expectToBeAloneOn(Clients.create(Clients.named(key), 1, 1));
  }

  @Test
  void soundAutoCreatedTopicOfMyOwn() throws Exception {
    expectToBeAloneOn(Clients.named(key));
  }

  private void expectToBeAloneOn(String topic) throws Exception {
    park(topic, key);
    readFrom(topic, 0);
    assertEquals(List.of(key), drain(Duration.ofMillis(300)));
  }

  private long park(String topic, String id) throws Exception {
    return producer.send(new ProducerRecord<>(topic, id, "{\"id\":\"" + id + "\",\"attempts\":3}")).get().offset();
  }

  private long end() {
    var partition = new TopicPartition(DLQ, 0);
    return consumer.endOffsets(List.of(partition)).get(partition);
  }

  private void readFrom(String topic, long offset) {
    consumer.assign(List.of(new TopicPartition(topic, 0)));
    consumer.seek(new TopicPartition(topic, 0), offset);
  }

  private List<String> until(Predicate<ConsumerRecord<String, String>> isLast) throws Exception {
    var keys = new ArrayList<String>();
    Clients.until(() -> {
      for (var record : consumer.poll(Clients.POLL)) {
        keys.add(record.key());
        return isLast.test(record);
      }
      return false;
    });
    return keys;
  }

  private List<String> drain(Duration quiet) throws Exception {
    var keys = until(record -> true);
    var deadline = Instant.now().plusSeconds(3);
    for (var records = consumer.poll(quiet); !records.isEmpty(); records = consumer.poll(quiet)) {
      records.forEach(record -> keys.add(record.key()));
      assertTrue(Instant.now().isBefore(deadline), "still draining");
    }
    return keys;
  }
}
