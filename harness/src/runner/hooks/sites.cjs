// Says where the statement that cotenant is holding comes from. A process that waits has no stack, so this keeps that of
// the latest query through node-postgres.
"use strict";

const { relative } = require("node:path");
const { promiseHooks } = require("node:v8");
const sleeps = require("./sleeps.cjs");

const { COTENANT_ROOT = "." } = process.env;

/** @type {object} */
let latest = {};
/** @type {Error[] | undefined} The stacks on which promises have been made since the last query. */
let promised;
const MOST_PROMISED = 64;

/**
 * An ORM's query runs only once it is awaited, and on a stack of its own. That `await` has just made a promise, and so
 * have those of its callers, after it.
 */
function awaitingFrames() {
  /** @type {ReturnType<typeof sleeps.frames>} */
  let deepest = [];
  for (const stack of [...(promised ?? [])].reverse()) {
    const own = sleeps.frames(stack).filter(sleeps.isInProject);
    const [known, other] = [deepest.at(-1), own.at(-1)];
    if (known && other && place(known) !== place(other)) break;
    if (own.length > deepest.length) deepest = own;
  }
  return deepest;
}

function note() {
  const all = sleeps.frames();
  // A pool passes the query on to a client later, from its own stack.
  if (!all.some(sleeps.isInProject) && all.some(({ file }) => file.includes("/pg-pool/"))) return;
  const own = all.some(sleeps.isInProject) ? all.filter(sleeps.isInProject) : awaitingFrames();
  promised = [];
  const [innermost, outermost] = [own[0], own.at(-1)];
  const isTest = (/** @type {typeof outermost} */ frame) => Boolean(frame) && frame?.file === sleeps.runningFile() && !frame?.name;
  latest = innermost ? { place: place(innermost), is_tests_own: own.length === 1 && isTest(innermost), call: outermost && isTest(outermost) ? place(outermost) : null } : {};
}

/** @param {{ query: Function }} prototype of a client or a pool */
function watch(prototype) {
  if (!promised) promiseHooks.onInit(() => (promised?.push(sleeps.snapshot()) ?? 0) > MOST_PROMISED && promised?.shift());
  promised = [];
  prototype.query = new Proxy(prototype.query, { apply: (...call) => (note(), Reflect.apply(...call)) });
}

module.exports = { latest: () => latest, watch };
