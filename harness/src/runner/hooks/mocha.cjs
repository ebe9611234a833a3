// Follows Mocha, by listening to its runner beside the reporter.
"use strict";

const feed = require("./feed.cjs");

/**
 * @typedef {{ file?: string, titlePath(): string[] }} Runnable
 * @typedef {{ tests: Runnable[], suites: Suite[] }} Suite
 * @typedef {import("node:events") & { suite: Suite, run(this: Runner, ...args: unknown[]): unknown }} Runner
 */

/** @param {Runnable} runnable */
const nameOf = (runnable) => feed.nameOf(runnable.file ?? ".", runnable.titlePath());

/** @param {Suite} suite */
function deselect(suite) {
  suite.tests = suite.tests.filter((test) => feed.isWanted(nameOf(test)));
  suite.suites.forEach(deselect);
}

/** @param {Runner} runner */
function listen(runner) {
  /** A test lasts until its `afterEach` hooks have run. @type {{ test: string, result: { outcome: string } } | undefined} */
  let open;
  const close = () => {
    if (open) feed.send({ finish: open });
    open = undefined;
  };
  /** @param {Runnable} runnable */
  const begin = (runnable) => {
    close();
    feed.start(nameOf(runnable));
    return (open = { test: nameOf(runnable), result: { outcome: "passed" } });
  };
  /** @param {Runnable} runnable @param {Error} error */
  const fail = (runnable, error) => {
    const current = open ?? begin(runnable);
    if (current.result.outcome !== "failed") current.result = feed.failure(runnable.file ?? ".", error);
  };
  runner.on("test", begin).on("fail", fail).on("retry", fail).on("suite", close).on("suite end", close).on("end", close);
  runner.on("test end", () => open && feed.send({ teardown: { test: open.test } }));
  runner.on("pending", (test) => {
    (open?.test === nameOf(test) ? open : begin(test)).result = { outcome: "skipped" };
  });
}

/** @param {Runner} prototype */
function follow(prototype) {
  const { run } = prototype;
  prototype.run = function (...args) {
    deselect(this.suite);
    listen(this);
    feed.connected.then(() => run.apply(this, args));
    return this;
  };
}

module.exports = { follow };
