package cotenant;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Optional;
import java.util.stream.Collectors;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.support.descriptor.ClassSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;

/** Tells cotenant when each test starts and how it ends, and runs only the tests that it asks for. */
public final class Listener implements TestExecutionListener, PostDiscoveryFilter {
    private static final int LONGEST_MESSAGE = 2000;
    /** A JSON list of names, or null for all. */
    private static final String SELECTION = testsIn("COTENANT_SELECTION");
    private static final String EXCLUSION = testsIn("COTENANT_EXCLUSION");
    private static final boolean TELLS_SITES = !System.getenv().getOrDefault("COTENANT_SITES", "").isEmpty();
    private static SocketChannel feed;
    private static volatile Thread thread;
    private static volatile String running;

    public Listener() {}

    @Override
    public FilterResult apply(TestDescriptor test) {
        // A parameterised test can be selected only as a whole.
        String name = method(test.getSource()).map(method -> quote(method).replaceAll("\"$", "")).orElse(null);
        if (name == null) {
            return FilterResult.included(null);
        }
        return FilterResult.includedIf(
                SELECTION == null ? EXCLUSION == null || !lists(EXCLUSION, name) : lists(SELECTION, name));
    }

    private static boolean lists(String tests, String name) {
        return tests.contains(name + '"') || tests.contains(name + '/');
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        if (test.isTest()) {
            thread = Thread.currentThread();
            // A dynamic test, or one that is not Java's, has no frame with its name.
            running = test.getUniqueId().matches(".*\\[(method|test-template):.*") ? method(test.getSource()).orElse("") : "";
            send("{\"start\":{\"test\":" + quote(name(test)) + "}}");
            Sleeps.FEED.set(Listener::send);
        }
    }

    @Override
    public void executionSkipped(TestIdentifier test, String reason) {
        if (test.isTest()) {
            finish(test, "\"outcome\":\"skipped\"");
        }
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        Sleeps.FEED.remove();
        if (result.getStatus() == TestExecutionResult.Status.FAILED) {
            finish(test, "\"outcome\":\"failed\"" + result.getThrowable().map(error -> describe(test, error)).orElse(""));
        } else if (test.isTest()) {
            boolean passed = result.getStatus() == TestExecutionResult.Status.SUCCESSFUL;
            finish(test, "\"outcome\":" + quote(passed ? "passed" : "skipped"));
        }
    }

    private static void finish(TestIdentifier test, String fields) {
        send("{\"finish\":{\"test\":" + quote(name(test)) + ",\"result\":{" + fields + "}}}");
    }

    private static String describe(TestIdentifier test, Throwable error) {
        String message = error instanceof AssertionError && error.getMessage() != null ? error.getMessage() : error.toString();
        String location = Arrays.stream(error.getStackTrace())
                .filter(frame -> name(test).startsWith(frame.getClassName() + "::"))
                .reduce((inner, outer) -> outer)
                // A test may be inherited.
                .or(() -> Arrays.stream(error.getStackTrace()).filter(frame -> name(test).endsWith("::" + frame.getMethodName())).findFirst())
                .map(Sleeps::place)
                .map(place -> ",\"location\":" + quote(place))
                .orElse("");
        return ",\"message\":" + quote(message.substring(0, Math.min(message.length(), LONGEST_MESSAGE))) + location;
    }

    private static Optional<String> method(Optional<TestSource> source) {
        return source.filter(MethodSource.class::isInstance).map(MethodSource.class::cast)
                .map(method -> method.getClassName() + "::" + method.getMethodName());
    }

    private static String name(TestIdentifier test) {
        String invocations = Arrays.stream(test.getUniqueId().split("/"))
                .filter(segment -> segment.matches(".*:#\\d+]"))
                .map(segment -> "/" + segment.replaceAll(".*#|]", ""))
                .collect(Collectors.joining());
        return method(test.getSource()).map(method -> method + invocations)
                .or(() -> test.getSource().filter(source -> !test.isTest() && source instanceof ClassSource)
                        .map(source -> ((ClassSource) source).getClassName()))
                .orElse(test.getUniqueId());
    }

    private static String quote(String text) {
        return '"' + text.replace("\\", "\\\\").replace("\"", "\\\"").replaceAll("\\p{Cntrl}", " ") + '"';
    }

    private static String testsIn(String variable) {
        String path = System.getenv().getOrDefault(variable, "");
        try {
            return path.isEmpty() ? null : Files.readString(Path.of(path));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** A stream would keep the channel locked against `send` while it waits. */
    private static void answerQuestions() {
        StringBuilder id = new StringBuilder();
        try {
            for (ByteBuffer next = ByteBuffer.allocate(1); feed.read(next.clear()) > 0; ) {
                if (next.get(0) != '\n') {
                    id.append((char) next.get(0));
                } else {
                    send("{\"site\":{\"id\":" + id + ",\"site\":{" + Sites.describe(thread, running) + "}}}");
                    id.setLength(0);
                }
            }
        } catch (IOException | UncheckedIOException closed) {
            // cotenant has gone, and asks no more.
        }
    }

    private static synchronized void send(String line) {
        // A write from an interrupted thread would close the channel.
        boolean wasInterrupted = Thread.interrupted();
        try {
            if (feed == null) {
                feed = SocketChannel.open(UnixDomainSocketAddress.of(System.getenv("COTENANT_FEED")));
                boolean reportsSleeps = !Sleeps.PROJECT.isEmpty();
                send("{\"pid\":" + ProcessHandle.current().pid() + ",\"reports_sleeps\":" + reportsSleeps
                        + ",\"tells_sites\":" + TELLS_SITES + "}");
                if (TELLS_SITES) {
                    Thread answering = new Thread(Listener::answerQuestions, "cotenant");
                    answering.setDaemon(true);
                    answering.start();
                }
            }
            feed.write(StandardCharsets.UTF_8.encode(line + "\n"));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        } finally {
            if (wasInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }
}
