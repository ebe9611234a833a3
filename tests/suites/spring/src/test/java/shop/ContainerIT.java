package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.UUID;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.testcontainers.containers.PostgreSQLContainer;

class ContainerIT {
    private static final PostgreSQLContainer<?> POSTGRES = new PostgreSQLContainer<>("postgres:17");
    private static JdbcTemplate database;
    private final UUID batch = UUID.randomUUID();

    @BeforeAll
    static void start() {
        POSTGRES.withPassword(UUID.randomUUID().toString()).start();
        database = new JdbcTemplate(
                new SingleConnectionDataSource(POSTGRES.getJdbcUrl(), POSTGRES.getUsername(), POSTGRES.getPassword(), true));
        database.execute("CREATE TABLE batch_lines (id serial PRIMARY KEY, batch_id uuid NOT NULL)");
    }

    @AfterAll
    static void stop() {
        POSTGRES.stop();
    }

    @BeforeEach
    void ingest() {
        database.update("INSERT INTO batch_lines (batch_id) VALUES (?)", batch);
    }

    @AfterEach
    void cleanUp() {
        database.update("DELETE FROM batch_lines WHERE batch_id = ?", batch);
    }

    @Test
    void flawedCount() {
        assertEquals(1, database.queryForList("SELECT id FROM batch_lines").size());
    }

    @Test
    void soundCount() {
        assertEquals(1, database.queryForList("SELECT id FROM batch_lines WHERE batch_id = ?", batch).size());
    }
}
