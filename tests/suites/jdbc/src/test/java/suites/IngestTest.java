package suites;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import java.util.UUID;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The basic pair, with JDBC behind a pool. */
class IngestTest {
    private final HikariDataSource pool = new HikariDataSource();
    private final UUID batch = UUID.randomUUID();

    @BeforeEach
    void ingest() throws SQLException {
        var env = System.getenv();
        pool.setJdbcUrl("jdbc:postgresql://%s:%s/%s".formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE")));
        pool.setUsername(env.get("PGUSER"));
        pool.setPassword(env.get("PGPASSWORD"));
        pool.setMaximumPoolSize(2);
        number("INSERT INTO batch_lines (batch_id, sku) VALUES (?, ?) RETURNING id", batch, "bolt");
    }

    @AfterEach
    void cleanUp() throws SQLException {
        number("DELETE FROM batch_lines WHERE batch_id = ? RETURNING id", batch);
        pool.close();
    }

    private long number(String sql, Object... parameters) throws SQLException {
        try (var connection = pool.getConnection(); var statement = connection.prepareStatement(sql)) {
            for (int at = 0; at < parameters.length; at++) {
                statement.setObject(at + 1, parameters[at]);
            }
            var rows = statement.executeQuery();
            rows.next();
            return rows.getLong(1);
        }
    }

    @Test
    void flawedCount() throws SQLException {
        assertEquals(1, number("SELECT count(*) FROM batch_lines"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"*", "sku"})
    void soundCount(String what) throws SQLException {
        assertEquals(1, number("SELECT count(" + what + ") FROM batch_lines WHERE batch_id = ?", batch));
    }
}
