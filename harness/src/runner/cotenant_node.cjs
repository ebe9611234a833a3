// Tells cotenant when each test of `node --test` starts and how it ends, and runs only the tests that
// it asks for. Reporters hear of a test too late for that, so this wraps the runner's own Test class.
"use strict";

const { createHook } = require("node:async_hooks");
const { readFileSync } = require("node:fs");
const { connect } = require("node:net");
const { relative } = require("node:path");

const { COTENANT_FEED, COTENANT_ROOT = ".", COTENANT_SELECTION, NODE_TEST_CONTEXT } = process.env;

/**
 * What is used of the runner's class.
 * @typedef {object} Test
 * @property {string} name
 * @property {Test | null} parent
 * @property {() => unknown} fn
 * @property {number} activeSubtests
 * @property {boolean} passed
 * @property {boolean} skipped
 * @property {boolean} isTodo
 * @property {(Error & { failureType?: string }) | null} error
 * @property {(this: Test, ...args: unknown[]) => Promise<void>} run
 * @property {(this: Test, ...args: unknown[]) => void} postRun
 */

/** @param {Test} prototype @param {string} path */
function follow(prototype, path) {
  const file = relative(COTENANT_ROOT, process.argv[1]);
  /** @type {string[] | undefined} */
  const wanted = COTENANT_SELECTION ? JSON.parse(readFileSync(COTENANT_SELECTION, "utf8")) : undefined;
  const socket = connect(path);
  /** @param {object} message */
  const send = (message) => socket.write(`${JSON.stringify(message)}\n`);
  const admitted = new Promise((resolve) => socket.once("data", resolve).on("error", resolve)).then(() => socket.unref());
  send({ pid: process.pid });

  /** @type {(test: Test) => string} */
  const nameOf = (test) => (test.parent?.parent ? `${nameOf(test.parent)}/${test.name}` : `${file}::${test.name}`);
  /** Hooks, suites and the root are of the same class. @param {Test | null} test */
  const isTest = (test) => Boolean(test?.parent) && test?.constructor.name === "Test";
  /** @param {string} name */
  const isWanted = (name) => wanted?.some((other) => `${other}/`.startsWith(`${name}/`) || name.startsWith(`${other}/`)) ?? true;

  /** @param {Test} test */
  function result(test) {
    if (test.skipped || test.isTodo || test.passed) return { outcome: test.skipped || test.isTodo ? "skipped" : "passed" };
    const cause = test.error?.cause instanceof Error ? test.error.cause : test.error;
    const line = cause?.stack?.split(`${process.argv[1]}:`)[1]?.split(":")[0];
    return { outcome: "failed", message: String(cause?.message).replace(/\s+/g, " ").slice(0, 2000), location: line && `${file}:${line}` };
  }

  // A failing assert.ok blocks for a long time to word its message, and that is not the test waiting.
  let lastTick = performance.now();
  setInterval(() => (lastTick = performance.now()), 4).unref();
  /** @param {Test} test */
  function markEnd(test) {
    const mark = () => send({ teardown: { test: nameOf(test), ago_ms: Math.floor(performance.now() - lastTick) } });
    test.fn = new Proxy(test.fn, {
      apply(fn, self, args) {
        const returned = Reflect.apply(fn, self, args);
        if (returned instanceof Promise) returned.then(mark, mark);
        return returned;
      },
    });
  }

  const { run, postRun } = prototype;
  prototype.run = async function (...args) {
    if (this.parent && isTest(this) && isWanted(nameOf(this))) {
      // The runner takes a test's slot inside `run`. Without it, siblings would start meanwhile.
      this.parent.activeSubtests++;
      await admitted;
      this.parent.activeSubtests--;
      markEnd(this);
      send({ start: { test: nameOf(this), parent: isTest(this.parent) ? nameOf(this.parent) : null } });
    } else if (isTest(this)) {
      Object.assign(this, { fn() {}, skipped: true });
    }
    return run.apply(this, args);
  };
  prototype.postRun = function (...args) {
    if (isTest(this) && isWanted(nameOf(this))) send({ finish: { test: nameOf(this), result: result(this) } });
    postRun.apply(this, args);
  };
}

if (COTENANT_FEED && NODE_TEST_CONTEXT) {
  // A runner that a test starts is none of cotenant's business.
  delete process.env.COTENANT_FEED;
  const hook = createHook({
    init(_id, type, _trigger, resource) {
      if (type !== "Test") return;
      hook.disable();
      const prototype = Object.getPrototypeOf(resource);
      if (prototype.run && prototype.postRun) follow(prototype, COTENANT_FEED);
    },
  }).enable();
}
