package suites;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

final class Clients {
  static final Duration POLL = Duration.ofMillis(50);

  private Clients() {}

  static String named(String name) {
    return System.getenv("PREFIX") + "." + name;
  }

  static Admin admin() {
    return Admin.create(settings(Map.of()));
  }

  static KafkaProducer<String, String> producer(Map<String, Object> extra) {
    return new KafkaProducer<>(settings(extra), new StringSerializer(), new StringSerializer());
  }

  static KafkaConsumer<String, String> consumer(Map<String, Object> extra) {
    return new KafkaConsumer<>(settings(extra), new StringDeserializer(), new StringDeserializer());
  }

  static String create(String topic, int partitions, int replicas) throws Exception {
    try (var admin = admin()) {
      admin.createTopics(List.of(new NewTopic(topic, partitions, (short) replicas))).all().get();
    } catch (ExecutionException failure) {
      if (!(failure.getCause() instanceof TopicExistsException)) {
        throw failure;
      }
    }
    return topic;
  }

  /** Repeats a step that itself waits for the broker, until it returns true. */
  static void until(Callable<Boolean> step) throws Exception {
    var deadline = Instant.now().plusSeconds(60);
    while (!step.call()) {
      assertTrue(Instant.now().isBefore(deadline), "gave up waiting");
    }
  }

  private static Map<String, Object> settings(Map<String, Object> extra) {
    var settings = new HashMap<>(extra);
    settings.put("bootstrap.servers", System.getenv("KAFKA_BROKERS"));
    settings.put("enable.metrics.push", false);
    return settings;
  }
}
