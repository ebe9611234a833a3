// Follows Vitest. Reporters live in another process and hear of a test too late, so this watches
// which task a worker calls its current one.
"use strict";

const feed = require("./feed.cjs");

const { nextTick } = process;

/**
 * A file, a suite or a test.
 * @typedef {object} Task
 * @property {string} name
 * @property {string} mode
 * @property {boolean} [concurrent]
 * @property {Task} [suite]
 * @property {Task[]} [tasks]
 * @property {{ filepath: string, tasks: Task[] }} file
 * @property {string} [filepath]
 * @property {{ state: string, errors?: Error[], retryCount?: number, hooks?: object }} [result]
 */

/** @type {(task: Task | undefined) => string[]} */
const titles = (task) =>
  task && !task.filepath ? [...titles(task.suite), feed.distinctTitle(task, task.suite?.tasks ?? task.file.tasks, (it) => it.name)] : [];
/** @param {Task} task */
const nameOf = (task) => feed.nameOf(task.file.filepath, titles(task));

/** Returns whether anything is left to run. @type {(task: Task) => boolean} */
function deselect(task) {
  const isWanted = task.tasks ? task.tasks.filter(deselect).length > 0 || !task.tasks.length : feed.isWanted(nameOf(task));
  if (!isWanted) task.mode = "skip";
  if (feed.takesTurns) task.concurrent = false;
  return isWanted;
}

/** @param {Task} task */
function resultOf({ file, result }) {
  if (result?.state === "skip") return { outcome: "skipped" };
  const hasPassed = result?.state === "pass";
  if (hasPassed && !result.retryCount) return { outcome: "passed" };
  return { ...feed.failure(file.filepath, result?.errors?.[0]), was_retried: hasPassed };
}

/** @type {(task: Task) => Task[]} */
const testsOf = (task) => task.tasks?.flatMap(testsOf) ?? [task];

/** A suite has errors of its own when its `beforeAll` or `afterAll` fails. @param {Task} suite @param {Task[]} started */
function blameHook(suite, started) {
  const tests = testsOf(suite).filter((test) => feed.isWanted(nameOf(test)));
  const last = started.filter((test) => tests.includes(test)).pop();
  const result = feed.failure(suite.file.filepath, suite.result?.errors?.[0]);
  (last ? [last] : tests).forEach((test) => feed.send({ finish: { test: nameOf(test), result } }));
}

/** A test's state changes as soon as it fails, ahead of its `afterEach`. @param {Task} test */
function markFailure(test) {
  let state = test.result?.state;
  /** @param {string} next */
  function set(next) {
    if ((state = next) === "fail") feed.send({ teardown: { test: nameOf(test) } });
  }
  if (test.result) Object.defineProperty(test.result, "state", { get: () => state, set, configurable: true, enumerable: true });
}

/** Its result notes when each kind of hook starts and ends. @param {Task} test */
function markHooks(test) {
  /** @type {ProxyHandler<object>} */
  const marking = {
    set(hooks, name, state) {
      feed.markSetUp(nameOf(test), state === "run" && /^(before|after)Each$/.test(String(name)));
      return Reflect.set(hooks, name, state);
    },
  };
  let { result } = test;
  /** A hook may start in the same tick. @param {Task["result"]} next */
  function set(next) {
    result = next;
    // A proxy could not be sent to the main process, so it is kept out of what is copied.
    if (next && !next.hooks) Object.defineProperty(next, "hooks", { value: new Proxy({}, marking), writable: true });
  }
  Object.defineProperty(test, "result", { get: () => result, set, configurable: true, enumerable: true });
}

/** @param {object} state */
function follow(state) {
  /** @type {Set<Task>} */
  const open = new Set();
  /** @type {Set<Task>} */
  const suites = new Set();
  /** @type {Task[]} */
  const started = [];
  /** @type {Task | undefined} */
  let current;
  /** @param {Task | undefined} task */
  function set(task) {
    current = task;
    if (task?.filepath) deselect(task);
    // A test that ends makes its suite current again. One that failed may be about to be retried.
    for (const test of task && !task.tasks ? [] : open) {
      if (!["pass", "fail", "skip"].includes(test.result?.state ?? "")) continue;
      open.delete(test);
      feed.send({ finish: { test: nameOf(test), result: resultOf(test) } });
    }
    if (task?.tasks && !task.result?.errors?.length) suites.add(task);
    for (const suite of suites) {
      if (suite.result?.errors?.length && suites.delete(suite)) blameHook(suite, started);
    }
    if (task && !task.tasks && !open.has(task)) {
      open.add(task);
      started.push(task);
      feed.start(nameOf(task));
      // Its result is made just after it becomes current.
      nextTick(markFailure, task);
      markHooks(task);
    }
  }
  Object.defineProperty(state, "current", { get: () => current, set, configurable: true, enumerable: true });
}

module.exports = { follow };
