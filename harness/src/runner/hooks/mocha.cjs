// Follows Mocha, by listening to its runner beside the reporter.
"use strict";

const { traced } = require("./awaited.cjs");
const feed = require("./feed.cjs");

/**
 * @typedef {{ file?: string, type?: string, title: string, fn?: unknown, parent?: Suite, retriedTest?(): Runnable | undefined }} Runnable
 * @typedef {Runnable & { tests: Runnable[], suites: Suite[] }} Suite
 * @typedef {import("node:events") & { suite: Suite, run(this: Runner, ...args: unknown[]): unknown }} Runner
 */

/** @type {(runnable: Runnable) => string[]} */
function titles(runnable) {
  const { parent, file } = runnable;
  const siblings = [...(parent?.tests ?? []), ...(parent?.suites ?? [])].filter((other) => other.file === file);
  return parent ? [...titles(parent), feed.distinctTitle(runnable, siblings, (it) => it.title)] : [];
}

/** Kept, because leaving a test out would renumber its namesakes. @type {WeakMap<Runnable, string>} */
const names = new WeakMap();

/** @param {Runnable} attempt */
function nameOf(attempt) {
  const runnable = attempt.retriedTest?.() ?? attempt;
  const name = names.get(runnable) ?? feed.nameOf(runnable.file ?? ".", titles(runnable));
  names.set(runnable, name);
  return name;
}

/** @type {(suite: Suite) => Runnable[]} */
const testsOf = (suite) => [...suite.tests, ...suite.suites.flatMap(testsOf)];

/** @param {Suite} suite */
function deselect(suite) {
  suite.tests = suite.tests.filter((test) => feed.isWanted(nameOf(test)));
  suite.suites.forEach(deselect);
}

/** @param {Runner} runner */
function listen(runner) {
  /** A test lasts until its `afterEach` hooks have run. @type {{ test: string, result: { outcome: string } } | undefined} */
  let open;
  /** @type {Runnable[]} */
  let last = [];
  const close = () => {
    if (open) feed.send({ finish: open });
    open = undefined;
  };
  /** @param {Runnable} runnable */
  const begin = (runnable) => {
    close();
    last = [runnable];
    feed.start(nameOf(runnable));
    return (open = { test: nameOf(runnable), result: { outcome: "passed" } });
  };
  /** @param {Runnable} runnable @param {Error} error */
  const fail = (runnable, error) => {
    const group = runnable.type === "hook" && /^"(before|after) all"/.exec(runnable.title);
    if (group && runnable.parent) {
      close();
      const tests = testsOf(runnable.parent);
      const own = last.filter((test) => tests.some((it) => nameOf(it) === nameOf(test)));
      for (const test of group[1] === "after" && own.length ? own : tests) {
        feed.send({ finish: { test: nameOf(test), result: feed.failure(test.file ?? ".", error) } });
      }
      return;
    }
    const current = open ?? begin(runnable);
    if (current.result.outcome !== "failed") current.result = feed.failure(runnable.file ?? ".", error);
  };
  runner.on("test", begin).on("fail", fail).on("retry", fail).on("suite", close).on("suite end", close).on("end", close);
  runner.on("hook", (hook) => hook.title.startsWith('"after all"') && close());
  runner.on("hook", () => open && feed.markSetUp(open.test, true)).on("hook end", () => open && feed.markSetUp(open.test, false));
  runner.on("test end", () => open && feed.send({ teardown: { test: open.test } }));
  runner.on("pending", (test) => {
    (open?.test === nameOf(test) ? open : begin(test)).result = { outcome: "skipped" };
  });
}

/** @param {Runner} prototype */
function follow(prototype) {
  const { run } = prototype;
  prototype.run = function (...args) {
    testsOf(this.suite).forEach(nameOf);
    deselect(this.suite);
    for (const test of testsOf(this.suite)) test.fn = traced(test.fn);
    listen(this);
    feed.connected.then(() => run.apply(this, args));
    return this;
  };
}

module.exports = { follow };
