// Tells whether a test was itself awaiting a timer, or had gone on and left it to a background task.
//
// That shows only in the code that resumes after the timer. The functions around that code must be the ones that were
// around the timer when it was set, each still at the same call, and the test must be awaiting them.
"use strict";

const { setImmediate } = require("node:timers");
const { fileURLToPath } = require("node:url");
const { isPromise } = require("node:util").types;
const { promiseHooks } = require("node:v8");
const { callSites } = require("./call_sites.cjs");

const MOST_FRAMES = 40;
// How many promises a helper may put between its timer and the test.
const MOST_PROMISES = 20;

/** @typedef {{ file: string, name: string | null, start: string, position: number, awaits: boolean }} Frame */

/** How many are under way. */
let tracedTests = 0;

/** @returns {Frame[]} */
function frames() {
  return callSites(MOST_FRAMES).map((site) => {
    const path = site.getFileName()?.split("?")[0] ?? "";
    const file = path.startsWith("file:///") ? fileURLToPath(path) : path;
    const start = `${file}:${site.getEnclosingLineNumber()}:${site.getEnclosingColumnNumber()}`;
    return { file, name: site.getFunctionName(), start, position: site.getPosition(), awaits: site.isAsync() };
  });
}

/** @param {Frame} frame */
const isInProject = ({ file }) => file.startsWith("/") && !file.includes("/node_modules/") && !file.startsWith(__dirname);

/** It is in the stack of whatever the test awaits. @param {Promise<unknown>} result */
async function awaitTheTest(result) {
  tracedTests++;
  try {
    return await result;
  } finally {
    tracedTests--;
  }
}

/** A test's function, made to show in stacks even if it only returns a helper's promise. @template T @param {T} body */
function traced(body) {
  if (typeof body !== "function" || !process.env.COTENANT_SLEEPS) return body;
  return new Proxy(body, {
    apply(real, self, args) {
      const result = Reflect.apply(real, self, args);
      return isPromise(result) ? awaitTheTest(result) : result;
    },
  });
}

/**
 * `undefined` if this stack does not tell yet. While no test is traced, as in set-up, a nameless function in the test's
 * file is taken for the test.
 * @param {Frame[]} stack @param {Frame[]} callers of the timer @param {string} testFile
 */
function isAwaited(stack, callers, testFile) {
  const own = stack.filter(isInProject);
  const outermost = own.at(-1);
  const isInTest = tracedTests
    ? stack.some((frame) => frame.file === __filename && frame.name === awaitTheTest.name)
    : outermost?.file === testFile && !outermost.name;
  const resumed = own.findIndex((frame) => callers.some((caller) => caller.start === frame.start));
  // The timer was set in a callback, and has woken the test.
  if (resumed < 0) return (isInTest && outermost?.awaits === false) || undefined;
  const around = own.slice(resumed);
  const before = callers.slice(callers.findIndex((caller) => caller.start === around[0].start));
  // An `await` comes ahead of the call that it waits for.
  const hasStayed = (/** @type {Frame} */ frame, /** @type {number} */ depth) =>
    frame.start === before[depth].start && (!frame.awaits || frame.position <= before[depth].position);
  return isInTest && around.length === before.length && around.every(hasStayed);
}

/**
 * Call it as a timer is set, and call its result once the timer has fired.
 * @param {string} testFile @param {() => unknown} confirm is called if the test was awaiting the timer
 */
function watchTimer(testFile, confirm) {
  const callers = frames().filter(isInProject);
  return () => {
    let looks = 0;
    const look = () => {
      const answer = isAwaited(frames(), callers, testFile);
      if (answer !== undefined || ++looks > MOST_PROMISES) stop();
      if (answer) confirm();
    };
    const stop = promiseHooks.createHook({ init: look, settled: look });
    setImmediate(() => stop());
  };
}

module.exports = { traced, watchTimer };
