//! How each language sleeps, and how each kind of fix is written in it.

pub struct Language {
    extensions: &'static [&'static str],
    /// Matches up to where the duration starts.
    pub sleep: &'static str,
    /// How many milliseconds a number without a unit stands for.
    pub unit: f64,
    pub comment: &'static str,
    /// How it waits.
    pub waits: &'static str,
    pub fixes: Option<Fixes>,
}

pub struct Fixes {
    pub own_rows: &'static str,
    pub any_order: &'static str,
    pub new_key: &'static str,
    pub awaits: &'static str,
}

const LANGUAGES: &[Language] = &[
    Language {
        extensions: &["go"],
        sleep: r"\btime\.Sleep\(|^\s*<-\s*time\.After\(",
        unit: 1e-6,
        comment: "//",
        waits: "require.Eventually(t, func() bool { return exists(key) }, 5*time.Second, 20*time.Millisecond)",
        fixes: Some(Fixes {
            own_rows: "require.Contains(t, ids, mine) // and not Len, or ids[0]",
            any_order: "require.ElementsMatch(t, want, got)",
            new_key: "key := \"order-\" + rand.Text()",
            awaits: "wg.Wait() // or <-done",
        }),
    },
    Language {
        extensions: &["py"],
        sleep: r"\bsleep\(",
        unit: 1000.0,
        comment: "#",
        waits: "deadline = time.monotonic() + 5\nwhile not exists(key):\n    assert time.monotonic() < deadline\n    time.sleep(0.02)",
        fixes: Some(Fixes {
            own_rows: "assert mine in ids  # and not len(ids) == 1, or ids[0]",
            any_order: "assert sorted(got) == sorted(want)",
            new_key: "key = f\"order-{uuid.uuid4()}\"",
            awaits: "await task  # or worker.join(), future.result()",
        }),
    },
    Language {
        extensions: &["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"],
        sleep: r"\bPromise\b.*\bsetTimeout\(\s*(\w+|\(\) => \w+\(\))\s*,|\bawait\s+(\w+\.)*(setTimeout|sleep|delay|wait|waitForTimeout)\(",
        unit: 1.0,
        comment: "//",
        waits: "const deadline = Date.now() + 5000;\nwhile (!(await exists(key))) {\n  assert.ok(Date.now() < deadline);\n  await setTimeout(20);\n}",
        fixes: Some(Fixes {
            own_rows: "assert.ok(ids.includes(mine)); // and not ids.length, or ids[0]",
            any_order: "assert.deepEqual(got.toSorted(), want.toSorted());",
            new_key: "const key = `order-${crypto.randomUUID()}`;",
            awaits: "await work();",
        }),
    },
    Language {
        extensions: &["java", "kt", "kts"],
        sleep: r"\b(Thread|(TimeUnit\.)?[A-Z]*(SECONDS|MINUTES))\.sleep\(|^\s*delay\(",
        unit: 1.0,
        comment: "//",
        waits: "await().atMost(Duration.ofSeconds(5)).until(() -> exists(key));  // Awaitility",
        fixes: Some(Fixes {
            own_rows: "assertTrue(ids.contains(mine)); // and not size(), or get(0)",
            any_order: "assertThat(got).containsExactlyInAnyOrderElementsOf(want); // AssertJ",
            new_key: "var key = \"order-\" + UUID.randomUUID();",
            awaits: "future.get(); // or worker.join(), producer.flush()",
        }),
    },
    Language {
        extensions: &["rs"],
        sleep: r"\bsleep\(",
        unit: 1.0,
        comment: "//",
        waits: "timeout(Duration::from_secs(5), async {\n    while !exists(key).await {\n        sleep(Duration::from_millis(20)).await;\n    }\n})\n.await?;",
        fixes: Some(Fixes {
            own_rows: "assert!(ids.contains(&mine)); // and not len(), or ids[0]",
            any_order: "got.sort();\nassert_eq!(got, want);",
            new_key: "let key = format!(\"order-{}\", Uuid::new_v4());",
            awaits: "task.await?;",
        }),
    },
    Language {
        extensions: &["rb"],
        sleep: r"\bsleep[( ]",
        unit: 1000.0,
        comment: "#",
        waits: "Timeout.timeout(5) { sleep 0.02 until exists?(key) }",
        fixes: Some(Fixes {
            own_rows: "assert_includes ids, mine # and not size, or first",
            any_order: "assert_equal want.sort, got.sort",
            new_key: "key = \"order-#{SecureRandom.uuid}\"",
            awaits: "worker.join",
        }),
    },
    Language {
        extensions: &["cs"],
        sleep: r"\b(Thread\.Sleep|await\s+Task\.Delay)\(",
        unit: 1.0,
        comment: "//",
        waits: "using var deadline = new CancellationTokenSource(TimeSpan.FromSeconds(5));\nwhile (!await Exists(key)) await Task.Delay(20, deadline.Token);",
        fixes: Some(Fixes {
            own_rows: "Assert.Contains(mine, ids); // and not Count, or ids[0]",
            any_order: "Assert.Equal(want.Order(), got.Order());",
            new_key: "var key = $\"order-{Guid.NewGuid()}\";",
            awaits: "await task;",
        }),
    },
    Language {
        extensions: &["sh", "bash", "bats", "zsh"],
        sleep: r"(^|[;&|]|\b(do|then|else))\s*sleep\s+",
        unit: 1000.0,
        comment: "#",
        waits: "timeout 5 sh -c 'until exists \"$1\"; do sleep 0.02; done' - \"$key\"",
        fixes: None,
    },
    // `pg_sleep` is looked for in every language.
    Language {
        extensions: &["sql"],
        sleep: r"\bpg_sleep\(",
        unit: 1000.0,
        comment: "--",
        waits: "FOR attempt IN 1..250 LOOP\n  EXIT WHEN EXISTS (SELECT FROM orders WHERE id = key);\n  PERFORM pg_sleep(0.02);\nEND LOOP;",
        fixes: None,
    },
];

pub fn of(path: &str) -> Option<&'static Language> {
    let (_, extension) = path.rsplit_once('.')?;
    LANGUAGES.iter().find(|language| language.extensions.contains(&extension))
}
