import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;

/** A worker polls for a job, and remembers that it saw it. Only the hook shows that a test sleeps on that. */
public final class JobsTest {
    private final HikariDataSource pool = new HikariDataSource();
    private final String job = UUID.randomUUID().toString();
    private final CountDownLatch done = new CountDownLatch(1);
    private final ExecutorService worker = Executors.newSingleThreadExecutor();
    private long started;

    /** It starts in a fraction of the time that Maven takes. */
    public static void main(String[] arguments) {
        var summary = new SummaryGeneratingListener();
        var request = LauncherDiscoveryRequestBuilder.request().selectors(selectClass(JobsTest.class)).build();
        LauncherFactory.create().execute(request, summary);
        System.exit((int) summary.getSummary().getTotalFailureCount());
    }

    @BeforeEach
    void submit() throws SQLException {
        var env = System.getenv();
        pool.setJdbcUrl("jdbc:postgresql://%s:%s/%s".formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE")));
        pool.setUsername(env.get("PGUSER"));
        pool.setPassword(env.get("PGPASSWORD"));
        pool.setMaximumPoolSize(2);
        step("INSERT INTO order_views (order_id, step) VALUES (?, 0) RETURNING step");
        started = System.currentTimeMillis();
    }

    @AfterEach
    void stop() throws InterruptedException {
        worker.shutdown();
        assertTrue(worker.awaitTermination(10, TimeUnit.SECONDS));
        pool.close();
    }

    private long step(String sql) throws SQLException {
        try (var connection = pool.getConnection(); var statement = connection.prepareStatement(sql)) {
            statement.setString(1, job);
            var rows = statement.executeQuery();
            rows.next();
            return rows.getLong(1);
        }
    }

    private long age() {
        return System.currentTimeMillis() - started;
    }

    private long sinceRenewal() throws SQLException {
        return age() - step("SELECT step FROM order_views WHERE order_id = ?");
    }

    private void repeat(Callable<?> step) {
        worker.submit(() -> {
            for (; !worker.isShutdown(); Thread.sleep(20)) {
                step.call();
            }
            return null;
        });
    }

    private void work(long nap) {
        repeat(() -> {
            Thread.sleep(nap);
            sinceRenewal();
            done.countDown();
            return null;
        });
    }

    private void renew() {
        repeat(() -> step("UPDATE order_views SET step = " + age() + " WHERE order_id = ? RETURNING step"));
    }

    private boolean isDone() {
        return done.getCount() == 0;
    }

    @Test
    void flawed() throws Exception {
        work(0);
        // The hook has to find its way past both kinds of switch.
        switch (job.length()) {
            case 1, 2, 3 -> renew();
            default -> assertFalse(job.isEmpty());
        }
        switch (job) {
            case "a", "zebra" -> renew();
            default -> TimeUnit.MILLISECONDS.sleep(400); // the bet
        }
        assertTrue(isDone());
    }

    @Test
    void flawedWithADuration() throws Exception {
        work(0);
        Thread.sleep(Duration.ofMillis(400)); // the bet
        assertTrue(isDone());
    }

    @Test
    void soundWaitForATtl() throws Exception {
        work(0);
        Thread.sleep(300);
        assertTrue(sinceRenewal() > 250);
    }

    @Test
    void soundLeaseThatIsRenewed() throws Exception {
        renew();
        Thread.sleep(800);
        assertTrue(sinceRenewal() < 600);
    }

    @Test
    void soundPollWhoseFirstTrySucceeds() throws Exception {
        work(0);
        do {
            Thread.sleep(100);
        } while (!isDone());
    }

    @Test
    void soundSleepThenPoll() throws Exception {
        work(0);
        Thread.sleep(100);
        while (!isDone()) {
            Thread.onSpinWait();
        }
    }

    @Test
    void soundSleepThenSignal() throws Exception {
        work(0);
        Thread.sleep(100);
        assertTrue(done.await(10, TimeUnit.SECONDS));
    }

    @Test
    void soundUnrolledRetry() throws Exception {
        work(0);
        Thread.sleep(200);
        if (!isDone()) {
            Thread.sleep(1000);
        }
        assertTrue(isDone());
    }

    @Test
    void soundWorkerThatSleeps() throws Exception {
        work(100);
        Thread.sleep(10);
        assertTrue(done.await(10, TimeUnit.SECONDS));
    }

    @Test
    void soundNothingHappens() throws Exception {
        renew();
        Thread.sleep(100);
        assertFalse(isDone());
    }
}
