//! Follows the JUnit Platform under Maven, Gradle or anything else, through a Java agent.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use super::{HookTarget, ONE_AT_A_TIME_VARIABLE, Runner};
use crate::support::environment::Environment;

const AGENT: [(&str, &str); 5] = [
    ("GradleStart.java", include_str!("hooks/GradleStart.java")),
    ("Agent.java", include_str!("hooks/Agent.java")),
    ("Sites.java", include_str!("hooks/Sites.java")),
    ("Sleeps.java", include_str!("hooks/Sleeps.java")),
    ("SleepCalls.java", include_str!("hooks/SleepCalls.java")),
];

const MAVEN: Tool =
    Tool { programs: &["mvn", "mvnw", "mvnd"], files: &["pom.xml"], reports: "**/target/*-reports/TEST-*.xml" };
const GRADLE: Tool = Tool {
    programs: &["gradle", "gradlew"],
    files: &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
    reports: "**/build/test-results/*/TEST-*.xml",
};

struct Tool {
    programs: &'static [&'static str],
    files: &'static [&'static str],
    reports: &'static str,
}

impl Tool {
    fn is(&self, word: &str) -> bool {
        word.rsplit('/').next().is_some_and(|program| self.programs.contains(&program))
    }

    /// The tool that the command names, or else the one whose project file is here, since a script may start it.
    fn of(command: &[String]) -> Option<Self> {
        let is_named =
            |tool: &Self| command.iter().flat_map(|argument| argument.split_whitespace()).any(|word| tool.is(word));
        let has_project = |tool: &Self| tool.files.iter().any(|file| Path::new(file).exists());
        [MAVEN, GRADLE].into_iter().find(is_named).or_else(|| [MAVEN, GRADLE].into_iter().find(has_project))
    }
}

/// Where the build tool leaves the results of tests that the agent cannot follow, such as TestNG's.
pub fn usual_reports(command: &[String]) -> Option<&'static str> {
    Tool::of(command).map(|tool| tool.reports)
}

pub(super) const RUNNER: Runner =
    Runner { commands: &["mvn", "mvnw", "gradle", "gradlew"], variable: "JAVA_TOOL_OPTIONS", hook, obstacle };

const OLDEST_JDK: u32 = 17;

fn obstacle(line: &str, environment: &Environment) -> Option<String> {
    line.split(' ').find(|word| MAVEN.is(word) || GRADLE.is(word))?;
    let java = environment.get("JAVA_HOME").map(|home| Path::new(home).join("bin/java"));
    let java = java.or_else(|| which::which_in("java", environment.get("PATH"), ".").ok()?.canonicalize().ok())?;
    let release = fs::read_to_string(java.parent()?.with_file_name("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    let major: u32 = version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    (major < OLDEST_JDK || !java.with_file_name("javac").exists()).then(|| unfollowed(version.trim_end_matches('"')))
}

/// What the agent has noted about a JVM whose tests it could not follow.
pub fn complaint(directory: &Path) -> Option<String> {
    fs::read_to_string(directory.join("jvm/unfollowed")).ok().map(|version| unfollowed(&version))
}

fn unfollowed(version: &str) -> String {
    format!(
        "JUnit is not followed on this Java {version}, since that takes a whole JDK {OLDEST_JDK} or later. Use one, or \
         name the XML reports with --junit."
    )
}

fn hook(HookTarget { command, environment, directory }: &mut HookTarget<'_>) -> io::Result<()> {
    environment.append("GRADLE_OPTS", ' ', "-Dorg.gradle.caching=false");
    let directory = directory.join("jvm");
    if Tool::of(command).is_none()
        || directory.to_string_lossy().contains(|c: char| c.is_whitespace() || "='\"".contains(c))
    {
        return Ok(());
    }
    let (agent, script) = (directory.join("agent.jar"), directory.join("init.gradle"));
    if !directory.exists() {
        fs::create_dir(&directory)?;
        fs::write(&script, include_str!("hooks/init.gradle"))?;
        build_agent(&directory, environment)?;
    }
    if agent.exists() {
        environment.append(
            "JAVA_TOOL_OPTIONS",
            ' ',
            &format!("-javaagent:{}={}", agent.display(), directory.display()),
        );
        let start = format!("-cp {} cotenant.GradleStart {}", agent.display(), script.display());
        environment.append("GRADLE_OPTS", ' ', &start);
    } else if command.first().is_some_and(|program| GRADLE.is(program)) {
        command.splice(1..1, ["--init-script".into(), script.to_string_lossy().into()]);
    }
    if environment.get(ONE_AT_A_TIME_VARIABLE).is_some() {
        environment.append("JAVA_TOOL_OPTIONS", ' ', "-Djunit.jupiter.execution.parallel.enabled=false");
    }
    Ok(())
}

/// Compiles the agent. Without a JDK, it succeeds and leaves no jar.
fn build_agent(directory: &Path, environment: &Environment) -> io::Result<()> {
    AGENT.iter().try_for_each(|(name, source)| fs::write(directory.join(name), source))?;
    fs::write(directory.join("Listener.java"), include_str!("hooks/Listener.java"))?;
    fs::write(directory.join("manifest"), "Premain-Class: cotenant.Agent\nCan-Retransform-Classes: true\n")?;
    let succeeds = |name: &str, arguments: &[&str]| {
        let program =
            environment.get("JAVA_HOME").map_or(PathBuf::from(name), |home| Path::new(home).join("bin").join(name));
        let mut tool = Command::new(program);
        tool.args(["-J-XX:TieredStopAtLevel=1"]).args(arguments).current_dir(directory).envs(environment.iter());
        tool.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    };
    // Every JVM of the command must be able to load it.
    if succeeds("javac", &[&["--release", "8", "-d", "."][..], &AGENT.map(|(name, _)| name)].concat()) {
        succeeds("jar", &["cfm", "agent.jar", "manifest", "cotenant"]);
    }
    Ok(())
}
