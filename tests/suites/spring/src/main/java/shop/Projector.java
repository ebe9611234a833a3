package shop;

import java.util.function.Consumer;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;

/** Writes a row for each order on the topic. */
@Component
public class Projector {
    private final JdbcTemplate database;
    private volatile Consumer<String> observer = order -> {};

    public Projector(JdbcTemplate database) {
        this.database = database;
    }

    public void observe(Consumer<String> observer) {
        this.observer = observer;
    }

    @KafkaListener(topics = "${PREFIX}orders", groupId = "${PREFIX}projector")
    public void project(String order) {
        database.update("INSERT INTO order_views (order_id) VALUES (?)", order);
        observer.accept(order);
    }
}
