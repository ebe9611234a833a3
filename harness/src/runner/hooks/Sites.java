package cotenant;

import java.security.CodeSource;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Says where the statement that cotenant is holding comes from. Its sender is waiting, so its stack stands still. */
public final class Sites {
    private Sites() {}

    /** The fields of a site in JSON. `method` is the running test, as in `shop.OrderTest::name`. */
    public static String describe(Thread tests, String method) {
        List<StackTraceElement[]> senders = new ArrayList<>();
        for (StackTraceElement[] stack : Thread.getAllStackTraces().values()) {
            // A pool fills itself on threads of its own, which have none of the project's frames.
            if (find(stack, "org.postgresql.") >= 0 && Arrays.stream(stack).anyMatch(it -> isInProject(it, tests))) {
                senders.add(stack);
            }
        }
        StackTraceElement[] ofTest = tests.getStackTrace();
        int test = indexOf(ofTest, method.replaceAll(".*::", ""), tests);
        // No frame of the test's method means that its set-up or its teardown is running.
        if (test < 0) {
            return method.isEmpty() ? "" : "\"is_tests_own\":true";
        }
        StackTraceElement[] stack = senders.size() == 1 ? senders.get(0) : new StackTraceElement[0];
        boolean isPutOff = false;
        boolean isImplied = false;
        for (StackTraceElement frame : stack) {
            if (isInProject(frame, tests)) {
                boolean isOwn = frame.equals(ofTest[test]);
                String call = ",\"call\":\"" + Sleeps.place(ofTest[test]) + "\",\"is_implied\":" + isImplied;
                // What is sent at a commit is far from the code that changed it.
                return isPutOff ? "" : "\"place\":\"" + Sleeps.place(frame) + "\",\"is_tests_own\":" + isOwn + call;
            }
            // The sender may still be in the driver's own flush, of its socket.
            isPutOff = !frame.getClassName().startsWith("org.postgresql.")
                    && (isPutOff || frame.getMethodName().matches("flush|commit"));
            isImplied |= frame.getMethodName().equals("merge");
        }
        return "";
    }

    private static int find(StackTraceElement[] stack, String prefix) {
        for (int at = 0; at < stack.length; at++) {
            if (stack[at].getClassName().startsWith(prefix)) {
                return at;
            }
        }
        return -1;
    }

    private static int indexOf(StackTraceElement[] stack, String method, Thread tests) {
        for (int at = stack.length - 1; at >= 0; at--) {
            if (stack[at].getMethodName().equals(method) && isInProject(stack[at], tests)) {
                return at;
            }
        }
        return -1;
    }

    /** Whether its class was loaded from a directory. A generated class has no line. */
    private static boolean isInProject(StackTraceElement frame, Thread tests) {
        try {
            Class<?> owner = Class.forName(frame.getClassName(), false, tests.getContextClassLoader());
            CodeSource source = owner.getProtectionDomain().getCodeSource();
            return frame.getLineNumber() > 0 && source != null && String.valueOf(source.getLocation()).matches("file:.*/");
        } catch (ClassNotFoundException | LinkageError generated) {
            return false;
        }
    }
}
