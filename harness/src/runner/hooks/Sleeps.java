package cotenant;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** The project's classes call this in place of the JDK's sleeps. It reports those on the thread of a running test. */
public final class Sleeps {
    /** The names of the classes that were loaded from a directory, and not from a jar. */
    public static final Set<String> PROJECT = ConcurrentHashMap.newKeySet();
    /** Set by the listener while a test runs on the thread. */
    public static final ThreadLocal<Consumer<String>> FEED = new ThreadLocal<>();
    private static final List<String> SHORTENED =
            Arrays.asList(System.getenv().getOrDefault("COTENANT_SHORTENED", "").split("\n"));

    private Sleeps() {}

    public static void sleep(long millis) throws InterruptedException {
        if (millis > 0) {
            sleep(TimeUnit.MILLISECONDS, millis);
        } else {
            Thread.sleep(millis);
        }
    }

    public static void sleep(Duration length) throws InterruptedException {
        sleep(TimeUnit.NANOSECONDS, length.getSeconds() > Integer.MAX_VALUE ? Long.MAX_VALUE : length.toNanos());
    }

    public static void sleep(TimeUnit unit, long length) throws InterruptedException {
        Consumer<String> feed = FEED.get();
        long millis = unit.toMillis(length);
        if (feed == null || millis <= 0) {
            unit.sleep(length);
            return;
        }
        String stack = stack();
        String start = "{\"sleep\":{\"is_own\":true,\"id\":" + (System.nanoTime() & Long.MAX_VALUE);
        boolean isShortened = SHORTENED.contains(stack);
        millis = isShortened ? Long.parseLong(System.getenv("COTENANT_SLEEPS")) : millis;
        feed.accept(start + ",\"thread\":" + thread() + ",\"site\":{\"stack\":\"" + stack + "\",\"ms\":" + millis + "}}}");
        try {
            (isShortened ? TimeUnit.MILLISECONDS : unit).sleep(isShortened ? millis : length);
        } finally {
            feed.accept(start + "}}");
        }
    }

    /** A frame as `path/File.java:line`, from the root of the sources. */
    public static String place(StackTraceElement frame) {
        String directory = frame.getClassName().replaceAll("[^.]*$", "").replace('.', '/');
        return directory + frame.getFileName() + ":" + frame.getLineNumber();
    }

    /** The kernel's id of this thread, on Linux. */
    private static String thread() {
        try {
            return Files.readSymbolicLink(Paths.get("/proc/thread-self")).getFileName().toString();
        } catch (IOException | RuntimeException unknown) {
            return "null";
        }
    }

    private static String stack() {
        StringJoiner stack = new StringJoiner(" < ");
        for (StackTraceElement frame : new Throwable().getStackTrace()) {
            // A project may start the runner itself.
            if (frame.getClassName().startsWith("org.junit.platform.launcher.")) {
                break;
            }
            if (PROJECT.contains(frame.getClassName())) {
                stack.add(place(frame));
            }
        }
        return stack.toString();
    }
}
