// Says where the statement that cotenant is holding comes from. A process that waits has no stack, so this keeps that of
// the latest query through node-postgres.
"use strict";

const { relative } = require("node:path");
const sleeps = require("./sleeps.cjs");

const { COTENANT_ROOT = "." } = process.env;

/** @type {object} */
let latest = {};

/** @param {{ file: string, line: string }} frame */
const place = ({ file, line }) => `${relative(COTENANT_ROOT, file)}:${line}`;

function note() {
  const all = sleeps.frames();
  const own = all.filter(sleeps.isInProject);
  // A pool passes the query on to a client later, from its own stack.
  if (!own.length && all.some(({ file }) => file.includes("/pg-pool/"))) return;
  const [innermost, outermost] = [own[0], own.at(-1)];
  const isTest = (/** @type {typeof outermost} */ frame) => Boolean(frame) && frame?.file === sleeps.runningFile() && !frame?.name;
  latest = innermost ? { place: place(innermost), is_tests_own: own.length === 1 && isTest(innermost), call: outermost && isTest(outermost) ? place(outermost) : null } : {};
}

/** @param {{ query: Function }} prototype of a client or a pool */
function watch(prototype) {
  prototype.query = new Proxy(prototype.query, { apply: (...call) => (note(), Reflect.apply(...call)) });
}

module.exports = { latest: () => latest, watch };
