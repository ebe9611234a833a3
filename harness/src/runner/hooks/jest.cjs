// Follows Jest, through the events that jest-circus offers to each file's environment.
"use strict";

const { traced } = require("./awaited.cjs");
const feed = require("./feed.cjs");

/**
 * A test or a `describe` block.
 * @typedef {object} Entry
 * @property {string} name
 * @property {Entry} [parent]
 * @property {Entry[]} [children]
 * @property {unknown} [fn]
 * @property {string} [mode]
 * @property {boolean} [concurrent]
 * @property {(Error | Error[])[]} errors
 * @typedef {(event: { name: string, test?: Entry, hook?: { type: string }, error?: Error }, state: { rootDescribeBlock: Entry }) => unknown} Handler
 * @typedef {{ handleTestEvent?: Handler, global: { process: NodeJS.Process } }} Environment
 * @typedef {(global: unknown, config: unknown, environment: Environment, runtime: unknown, file: string, ...rest: unknown[]) => unknown} Adapter
 */

/** @type {(entry: Entry) => string[]} */
const titles = (entry) => (entry.parent ? [...titles(entry.parent), feed.distinctTitle(entry, entry.parent.children ?? [], (it) => it.name)] : []);

/** @param {string} file @param {Entry} entry */
function prepare(file, entry) {
  if (feed.takesTurns) entry.concurrent = false;
  if (entry.children) entry.children.forEach((child) => prepare(file, child));
  else if (feed.isWanted(feed.nameOf(file, titles(entry)))) entry.fn = traced(entry.fn);
  else entry.mode = "skip";
}

/** @param {string} file @param {string} event @param {Entry} entry */
function report(file, event, entry) {
  const test = feed.nameOf(file, titles(entry));
  if (!feed.isWanted(test)) return;
  if (event === "test_start") feed.start(test);
  if (event === "test_start" || event === "test_fn_start") feed.markSetUp(test, event === "test_start");
  if (event === "test_fn_start") feed.send({ body: { test } });
  if (event === "test_fn_success" || event === "test_fn_failure") feed.send({ teardown: { test } });
  if (event === "test_skip" || event === "test_todo") feed.send({ finish: { test, result: { outcome: "skipped" } } });
  if (event === "test_done") {
    const result = entry.errors.length ? feed.failure(file, entry.errors.flat().find(Boolean)) : { outcome: "passed" };
    feed.send({ finish: { test, result } });
  }
}

/** @type {(adapter: Adapter) => Adapter} */
const follow = (adapter) => async (global, config, environment, runtime, file, ...rest) => {
  await feed.connected;
  delete environment.global.process.env.COTENANT_FEED;
  const own = environment.handleTestEvent?.bind(environment);
  /** @type {string | undefined} */
  let last;
  environment.handleTestEvent = (event, state) => {
    if (event.name === "test_done" && event.test) last = feed.nameOf(file, titles(event.test));
    if (event.name === "hook_failure" && event.hook?.type === "afterAll" && last) {
      feed.send({ finish: { test: last, result: feed.failure(file, event.error) } });
    }
    if (event.name === "run_start") prepare(file, state.rootDescribeBlock);
    if (event.test) report(file, event.name, event.test);
    return own?.(event, state);
  };
  return adapter(global, config, environment, runtime, file, ...rest);
};

module.exports = { follow };
