// Follows Vitest. Reporters live in another process and hear of a test too late, so this watches
// which task a worker calls its current one.
"use strict";

const feed = require("./feed.cjs");

/**
 * A file, a suite or a test.
 * @typedef {object} Task
 * @property {string} name
 * @property {string} mode
 * @property {Task} [suite]
 * @property {Task[]} [tasks]
 * @property {{ filepath: string }} file
 * @property {string} [filepath]
 * @property {{ state: string, errors?: Error[], retryCount?: number }} [result]
 */

/** @type {(task: Task | undefined) => string[]} */
const titles = (task) => (task && !task.filepath ? [...titles(task.suite), task.name] : []);
/** @param {Task} task */
const nameOf = (task) => feed.nameOf(task.file.filepath, titles(task));

/** Returns whether anything is left to run. @type {(task: Task) => boolean} */
function deselect(task) {
  const isWanted = task.tasks ? task.tasks.filter(deselect).length > 0 || !task.tasks.length : feed.isWanted(nameOf(task));
  if (!isWanted) task.mode = "skip";
  return isWanted;
}

/** @param {Task} task */
function resultOf({ file, result }) {
  if (result?.state === "skip") return { outcome: "skipped" };
  const hasPassed = result?.state === "pass";
  if (hasPassed && !result.retryCount) return { outcome: "passed" };
  return { ...feed.failure(file.filepath, result?.errors?.[0]), was_retried: hasPassed };
}

/** @param {object} state */
function follow(state) {
  /** @type {Set<Task>} */
  const open = new Set();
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
    if (task && !task.tasks && !open.has(task)) {
      open.add(task);
      feed.start(nameOf(task));
    }
  }
  Object.defineProperty(state, "current", { get: () => current, set, configurable: true, enumerable: true });
}

module.exports = { follow };
