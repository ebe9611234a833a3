package shop;

import static org.awaitility.Awaitility.await;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.core.KafkaTemplate;

/** The tests, for either kind of broker. */
@SpringBootTest(properties = "spring.autoconfigure.exclude=org.springframework.boot.autoconfigure.orm.jpa.HibernateJpaAutoConfiguration")
abstract class Orders {
    private static boolean isListening;

    @Autowired private KafkaTemplate<String, String> kafka;
    @Autowired private JdbcTemplate database;
    @Autowired private Projector projector;
    @Value("${PREFIX}orders") private String topic;

    @BeforeEach
    void waitForTheListener() {
        if (!isListening) {
            soundAwait();
        }
        isListening = true;
    }

    private String place() {
        String order = UUID.randomUUID().toString();
        kafka.send(topic, order, order);
        return order;
    }

    private boolean isProjected(String order) {
        return !database.queryForList("SELECT step FROM order_views WHERE order_id = ?", order).isEmpty();
    }

    @Test
    void flawedSleep() throws InterruptedException {
        String order = place();
        Thread.sleep(700); // the bet
        assertTrue(isProjected(order));
    }

    @Test
    void flawedLastPayload() throws Exception {
        var payload = new CompletableFuture<String>();
        projector.observe(payload::complete);
        assertEquals(place(), payload.get(30, TimeUnit.SECONDS));
    }

    @Test
    void soundAwait() {
        String order = place();
        await().atMost(60, TimeUnit.SECONDS).until(() -> isProjected(order));
    }
}
