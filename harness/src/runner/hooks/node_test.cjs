// Follows `node --test`. Reporters hear of a test too late, so this wraps the runner's own Test class.
"use strict";

const { traced } = require("./awaited.cjs");
const feed = require("./feed.cjs");

/**
 * What is used of the runner's class.
 * @typedef {object} Test
 * @property {string} name
 * @property {Test | null} parent
 * @property {() => unknown} fn
 * @property {number} activeSubtests
 * @property {(this: Test) => boolean} hasConcurrency
 * @property {boolean} passed
 * @property {boolean} skipped
 * @property {boolean} isTodo
 * @property {(Error & { failureType?: string }) | null} error
 * @property {(this: Test, ...args: unknown[]) => Promise<void>} run
 * @property {(this: Test, ...args: unknown[]) => void} postRun
 */

/** @type {(test: Test) => string[]} */
const titles = (test) => (test.parent ? [...titles(test.parent), test.name] : []);
/** @param {Test} test */
const nameOf = (test) => feed.nameOf(process.argv[1], titles(test));
/** Hooks, suites and the root are of the same class. @param {Test | null} test */
const isTest = (test) => Boolean(test?.parent) && test?.constructor.name === "Test";

/** @param {Test} test */
function result(test) {
  if (test.skipped || test.isTodo) return { outcome: "skipped" };
  if (test.passed) return { outcome: "passed" };
  return feed.failure(process.argv[1], test.error?.cause instanceof Error ? test.error.cause : test.error);
}

/** @param {Test} prototype */
function follow(prototype) {
  // A failing assert.ok blocks for a long time to word its message, and that is not the test waiting.
  let lastTick = performance.now();
  setInterval(() => (lastTick = performance.now()), 4).unref();
  /** @param {Test} test */
  function markEnd(test) {
    const mark = () => feed.send({ teardown: { test: nameOf(test), ago_ms: Math.floor(performance.now() - lastTick) } });
    test.fn = new Proxy(traced(test.fn), {
      apply(fn, self, args) {
        feed.markSetUp(nameOf(test), false);
        const returned = Reflect.apply(fn, self, args);
        if (returned instanceof Promise) returned.then(mark, mark);
        return returned;
      },
    });
  }

  if (feed.takesTurns) {
    prototype.hasConcurrency = function () {
      return this.activeSubtests < 1;
    };
  }
  const { run, postRun } = prototype;
  prototype.run = async function (...args) {
    if (this.parent && isTest(this) && feed.isWanted(nameOf(this))) {
      // The runner takes a test's slot inside `run`. Without it, siblings would start meanwhile.
      this.parent.activeSubtests++;
      await feed.connected;
      this.parent.activeSubtests--;
      markEnd(this);
      feed.start(nameOf(this), isTest(this.parent) ? nameOf(this.parent) : null);
      feed.markSetUp(nameOf(this), true);
    } else if (isTest(this)) {
      Object.assign(this, { fn() {}, skipped: true });
    }
    return run.apply(this, args);
  };
  prototype.postRun = function (...args) {
    if (isTest(this) && feed.isWanted(nameOf(this))) feed.send({ finish: { test: nameOf(this), result: result(this) } });
    postRun.apply(this, args);
  };
}

module.exports = { follow };
