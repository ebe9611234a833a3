package cotenant;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Gives Gradle an init script, wherever in the command Gradle is started. No variable can name one, but Gradle's start
 * script puts GRADLE_OPTS ahead of its main class. So those name this class, which gets the rest of the command line.
 */
public final class GradleStart {
    private GradleStart() {}

    /** The first argument is the script. */
    public static void main(String[] arguments) throws IOException, InterruptedException {
        List<String> command = new ArrayList<>(ManagementFactory.getRuntimeMXBean().getInputArguments());
        // The new JVM reads these variables itself.
        for (String variable : new String[] {"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"}) {
            Arrays.asList(System.getenv().getOrDefault(variable, "").split("\\s+")).forEach(command::remove);
        }
        command.add(0, Paths.get(System.getProperty("java.home"), "bin", "java").toString());
        command.addAll(Arrays.asList(arguments).subList(1, arguments.length));
        command.addAll(Arrays.asList("--init-script", arguments[0]));
        System.exit(new ProcessBuilder(command).inheritIO().start().waitFor());
    }
}
