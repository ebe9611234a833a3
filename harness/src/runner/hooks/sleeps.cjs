// Reports the timers that the project sets while a test runs, and which of them the test itself was awaiting.
"use strict";

const { syncBuiltinESMExports } = require("node:module");
const { relative, resolve } = require("node:path");
const timers = require("node:timers");
const timerPromises = require("node:timers/promises");
const { fileURLToPath } = require("node:url");
const { watchTimer } = require("./awaited.cjs");

const { COTENANT_ROOT = ".", COTENANT_SHORTENED = "", COTENANT_SLEEPS } = process.env;
const SHORTENED = COTENANT_SHORTENED.split("\n");
const SHORTEST_MS = 5;

/** @type {{ send: (message: object) => unknown, file: string } | undefined} */
let running;
let count = 0;

/** The current stack with its awaiting callers, innermost first. Node's own frames have no file. */
function frames() {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 40;
  const lines = String(new Error().stack).split("\n");
  Error.stackTraceLimit = limit;
  return lines.flatMap((text) => {
    const [, name = "", path, line] = /^\s*at (?:async )?(?:(.*?) \()?((?:file:\/\/)?\/.*?)(?:\?.*)?:(\d+):\d+\)?$/.exec(text) ?? [];
    const file = path?.startsWith("file:") ? fileURLToPath(path) : path;
    if (text.includes("new Promise")) return [{ name: "new Promise", file: "", line: "" }];
    return file && !file.startsWith(__dirname) ? [{ name, file, line }] : [];
  });
}

/** @param {{ file: string }} frame */
const isInProject = ({ file }) => file !== "" && !file.includes("/node_modules/");

/** @param {unknown} ms */
function began(ms) {
  const test = running;
  // Too short to wait for anything, but long enough for a clock to move on.
  if (typeof ms === "number" && ms > 0 && ms < SHORTEST_MS) test?.send({ tick: {} });
  if (!test || typeof ms !== "number" || !(ms >= SHORTEST_MS && ms < 2 ** 31)) return undefined;
  const all = frames();
  const inProject = all.filter(isInProject);
  if (!inProject.length) return undefined;
  // A helper that is around the whole test says nothing of where it sleeps.
  const own = inProject.slice(0, inProject.map(({ file }) => file).lastIndexOf(test.file) + 1 || undefined);
  const stack = own.map(({ file, line }) => `${relative(COTENANT_ROOT, file)}:${line}`).join(" < ");
  // A promise's executor, and the function that makes the promise.
  const wrappers = all[1]?.name === "new Promise" ? all.slice(0, 3).filter(isInProject).length : 0;
  const [id, length] = [++count, SHORTENED.includes(stack) ? Number(COTENANT_SLEEPS) : ms];
  test.send({ sleep: { id, is_own: false, site: { stack, wrappers, ms: length } } });
  const confirm = () => test.send({ sleep: { id, is_own: true } });
  const watchWhoResumes = watchTimer(test.file, confirm);
  /** @param {() => unknown} wake */
  function end(wake) {
    test?.send({ sleep: { id, is_own: false } });
    const result = wake();
    watchWhoResumes();
    return result;
  }
  return { length, end, confirm };
}

/**
 * For a wait that only a test's own code calls.
 * @param {number} ms @param {(ms: number) => Promise<void>} wait
 */
async function asOwn(ms, wait) {
  const sleep = began(ms);
  await wait(sleep?.length ?? ms);
  sleep?.confirm();
}

/** Fake timers replace these in turn, and put them back as they would the real ones. */
function install() {
  globalThis.setTimeout = timers.setTimeout = new Proxy(timers.setTimeout, {
    apply(real, self, args) {
      const [callback, ms, ...rest] = args;
      const sleep = typeof callback === "function" && began(ms);
      if (!sleep) return Reflect.apply(real, self, args);
      const reporting = new Proxy(callback, { apply: (...call) => sleep.end(() => Reflect.apply(...call)) });
      return Reflect.apply(real, self, [reporting, sleep.length, ...rest]);
    },
  });
  timerPromises.setTimeout = new Proxy(timerPromises.setTimeout, {
    apply(real, self, args) {
      const sleep = began(args[0]);
      if (!sleep) return Reflect.apply(real, self, args);
      return Reflect.apply(real, self, [sleep.length, ...args.slice(1)]).then((/** @type {unknown} */ value) => sleep.end(() => value));
    },
  });
  syncBuiltinESMExports();
}

/** @param {(message: object) => unknown} send @param {string} test its name, which starts with its file */
function follow(send, test) {
  const file = resolve(COTENANT_ROOT, test.split("::")[0]);
  if (running?.file !== file) running = { send, file };
}

module.exports = { asOwn, follow, frames, install, isInProject, runningFile: () => running?.file };
