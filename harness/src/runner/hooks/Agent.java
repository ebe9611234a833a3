package cotenant;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.instrument.Instrumentation;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.jar.JarOutputStream;
import javax.tools.ToolProvider;

/**
 * Loaded into every JVM of the command. Where the JUnit Platform is on the class path, it compiles the
 * listener against that very version and offers it as a service.
 */
public final class Agent {
    private static final String LAUNCHER = "org.junit.platform.launcher.";

    private Agent() {}

    public static void premain(String directory, Instrumentation instrumentation) {
        try {
            String marker = LAUNCHER.replace('.', '/') + "PostDiscoveryFilter.class";
            if (System.getenv("COTENANT_FEED") == null || ClassLoader.getSystemResource(marker) == null) {
                return;
            }
            Path jar = Paths.get(directory, "listener.jar");
            boolean isOld = System.getProperty("java.specification.version").matches("1\\..*|9|1[0-6]");
            if (isOld || !(Files.exists(jar) || build(Paths.get(directory), jar))) {
                complain(directory);
            } else {
                instrumentation.appendToSystemClassLoaderSearch(new JarFile(jar.toFile()));
                if (!System.getenv().getOrDefault("COTENANT_SLEEPS", "").isEmpty()) {
                    // One that can retransform runs after a coverage agent's, which knows a class by its bytes.
                    instrumentation.addTransformer(new SleepCalls(), true);
                }
            }
        } catch (Exception | LinkageError unsupported) {
            complain(directory);
        }
    }

    /** The tests run unfollowed, and cotenant says so. */
    private static void complain(String directory) {
        try {
            Files.write(Paths.get(directory, "unfollowed"), System.getProperty("java.version").getBytes("UTF-8"));
        } catch (IOException unwritable) {
            // The tests must still run.
        }
    }

    private static boolean build(Path directory, Path jar) throws Exception {
        Path classes = Files.createTempDirectory(directory, "classes");
        OutputStream quiet = new ByteArrayOutputStream();
        String source = directory.resolve("Listener.java").toString();
        String classPath = System.getProperty("java.class.path") + File.pathSeparator + directory.resolve("agent.jar");
        if (ToolProvider.getSystemJavaCompiler().run(null, quiet, quiet, "-proc:none", "--release", "17",
                "-cp", classPath, "-d", classes.toString(), source) != 0) {
            return false;
        }
        Path draft = classes.resolve("draft.jar");
        try (JarOutputStream out = new JarOutputStream(Files.newOutputStream(draft))) {
            out.putNextEntry(new JarEntry("cotenant/Listener.class"));
            Files.copy(classes.resolve("cotenant/Listener.class"), out);
            for (String service : new String[] {"TestExecutionListener", "PostDiscoveryFilter"}) {
                out.putNextEntry(new JarEntry("META-INF/services/" + LAUNCHER + service));
                out.write("cotenant.Listener".getBytes("UTF-8"));
            }
        }
        // Several forks may be doing the same.
        Files.move(draft, jar, StandardCopyOption.ATOMIC_MOVE);
        return true;
    }
}
