//! How each language sleeps, and how it should wait.

pub struct Language {
    extensions: &'static [&'static str],
    /// Matches up to where the duration starts.
    pub sleep: &'static str,
    /// How many milliseconds a number without a unit stands for.
    pub unit: f64,
    pub comment: &'static str,
    pub advice: &'static str,
}

const LANGUAGES: &[Language] = &[
    Language {
        extensions: &["go"],
        sleep: r"\btime\.Sleep\(|^\s*<-\s*time\.After\(",
        unit: 1e-6,
        comment: "//",
        advice: "require.Eventually(t, func() bool { return exists(key) }, 5*time.Second, 20*time.Millisecond)",
    },
    Language {
        extensions: &["py"],
        sleep: r"\bsleep\(",
        unit: 1000.0,
        comment: "#",
        advice: "deadline = time.monotonic() + 5\nwhile not exists(key):\n    assert time.monotonic() < deadline\n    time.sleep(0.02)",
    },
    Language {
        extensions: &["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"],
        sleep: r"\bPromise\b.*\bsetTimeout\(\s*(\w+|\(\) => \w+\(\))\s*,|\bawait\s+(\w+\.)*(setTimeout|sleep|delay|wait|waitForTimeout)\(",
        unit: 1.0,
        comment: "//",
        advice: "const deadline = Date.now() + 5000;\nwhile (!(await exists(key))) {\n  assert.ok(Date.now() < deadline);\n  await setTimeout(20);\n}",
    },
    Language {
        extensions: &["java", "kt", "kts"],
        sleep: r"\b(Thread|(TimeUnit\.)?[A-Z]*(SECONDS|MINUTES))\.sleep\(|^\s*delay\(",
        unit: 1.0,
        comment: "//",
        advice: "await().atMost(Duration.ofSeconds(5)).until(() -> exists(key));  // Awaitility",
    },
    Language {
        extensions: &["rs"],
        sleep: r"\bsleep\(",
        unit: 1.0,
        comment: "//",
        advice: "timeout(Duration::from_secs(5), async {\n    while !exists(key).await {\n        sleep(Duration::from_millis(20)).await;\n    }\n})\n.await?;",
    },
    Language {
        extensions: &["rb"],
        sleep: r"\bsleep[( ]",
        unit: 1000.0,
        comment: "#",
        advice: "Timeout.timeout(5) { sleep 0.02 until exists?(key) }",
    },
    Language {
        extensions: &["cs"],
        sleep: r"\b(Thread\.Sleep|await\s+Task\.Delay)\(",
        unit: 1.0,
        comment: "//",
        advice: "using var deadline = new CancellationTokenSource(TimeSpan.FromSeconds(5));\nwhile (!await Exists(key)) await Task.Delay(20, deadline.Token);",
    },
    Language {
        extensions: &["sh", "bash", "bats", "zsh"],
        sleep: r"(^|[;&|]|\b(do|then|else))\s*sleep\s+",
        unit: 1000.0,
        comment: "#",
        advice: "timeout 5 sh -c 'until exists \"$1\"; do sleep 0.02; done' - \"$key\"",
    },
    // `pg_sleep` is looked for in every language.
    Language {
        extensions: &["sql"],
        sleep: r"\bpg_sleep\(",
        unit: 1000.0,
        comment: "--",
        advice: "FOR attempt IN 1..250 LOOP\n  EXIT WHEN EXISTS (SELECT FROM orders WHERE id = key);\n  PERFORM pg_sleep(0.02);\nEND LOOP;",
    },
];

pub fn of(path: &str) -> Option<&'static Language> {
    let (_, extension) = path.rsplit_once('.')?;
    LANGUAGES.iter().find(|language| language.extensions.contains(&extension))
}
