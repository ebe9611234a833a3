// Follows Jest where it runs tests with jest-jasmine2, as it does by default up to version 26.
"use strict";

const { traced } = require("./awaited.cjs");
const feed = require("./feed.cjs");

/**
 * A spec, or a suite with its children.
 * @typedef {object} Entry
 * @property {string} description
 * @property {Entry[]} [children]
 * @property {() => void} disable
 * @property {(spec: Entry) => void} onStart
 * @property {(result: Result) => void} resultCallback
 * @property {() => { befores: Step[], afters: Step[] }} beforeAndAfterFns
 * @typedef {{ fn: (next: () => void) => void, timeout: () => number }} Step
 * @typedef {{ status: string, failedExpectations: { error?: Error, message: string, stack: string }[] }} Result
 * @typedef {(title: string, body: unknown, ...rest: unknown[]) => unknown} Declare
 * @typedef {{ execute: (...given: unknown[]) => unknown, topSuite: () => Entry, it: Declare, fit: Declare }} Env
 * @typedef {{ create?: (options: unknown) => { getEnv: () => Env } }} Factory
 * @typedef {{ requireInternalModule: (path: string, ...rest: unknown[]) => Factory }} Runtime
 * @typedef {(global: unknown, config: unknown, environment: { global: { process: NodeJS.Process } }, runtime: Runtime, file: string) => unknown} Adapter
 */

/** @type {(fn: () => unknown) => Step} */
const step = (fn) => ({ fn: (next) => (fn(), next()), timeout: () => 5000 });

/** @param {string} file @param {string} test @param {Entry} spec */
function watch(file, test, spec) {
  const { onStart, resultCallback, beforeAndAfterFns } = spec;
  spec.onStart = (it) => (feed.start(test), feed.markSetUp(test, true), onStart(it));
  spec.beforeAndAfterFns = () => {
    const { befores, afters } = beforeAndAfterFns();
    const body = step(() => (feed.markSetUp(test, false), feed.send({ body: { test } })));
    return { befores: [...befores, body], afters: [step(() => feed.send({ teardown: { test } })), ...afters] };
  };
  spec.resultCallback = (result) => {
    const [failed] = result.failedExpectations;
    const outcome = result.status === "passed" ? "passed" : "skipped";
    feed.send({ finish: { test, result: failed ? feed.failure(file, failed) : { outcome } } });
    resultCallback(result);
  };
}

/** @param {string} file @param {Entry} suite @param {string[]} titles */
function walk(file, { children = [] }, titles) {
  for (const child of children) {
    const own = [...titles, feed.distinctTitle(child, children, (it) => it.description)];
    if (child.children) walk(file, child, own);
    else if (feed.isWanted(feed.nameOf(file, own))) watch(file, feed.nameOf(file, own), child);
    else child.disable();
  }
}

/** Jest replaces these with functions that hide a test's promise behind a callback. @param {Env} env */
function traceTests(env) {
  for (const name of /** @type {const} */ (["it", "fit"])) {
    let declare = env[name];
    const set = (/** @type {Declare} */ jests) => {
      declare = (title, body, ...rest) => jests.call(env, title, traced(body), ...rest);
    };
    Object.defineProperty(env, name, { get: () => declare, set });
  }
}

/** @type {(adapter: Adapter) => Adapter} */
const follow = (adapter) => async (global, config, environment, runtime, file) => {
  await feed.connected;
  delete environment.global.process.env.COTENANT_FEED;
  const { requireInternalModule } = runtime;
  // The first module that the adapter loads makes Jasmine, which has all its specs once it is executed.
  runtime.requireInternalModule = (...given) => {
    runtime.requireInternalModule = requireInternalModule;
    const factory = runtime.requireInternalModule(...given);
    /** @param {unknown} options */
    const create = (options) => {
      const jasmine = /** @type {NonNullable<Factory["create"]>} */ (factory.create)(options);
      const env = jasmine.getEnv();
      const { execute } = env;
      env.execute = (...rest) => (walk(file, env.topSuite(), []), execute.apply(env, rest));
      traceTests(env);
      return jasmine;
    };
    return factory.create ? { ...factory, create } : factory;
  };
  return adapter(global, config, environment, runtime, file);
};

module.exports = { follow };
