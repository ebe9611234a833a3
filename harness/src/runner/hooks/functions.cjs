// Tells which of the project's functions lead to each test's queries through node-postgres, so that a change to one
// selects its tests. A query that an ORM sends later, on a stack of its own, shows none.
"use strict";

const { relative } = require("node:path");
const { fileURLToPath } = require("node:url");
const { callSites } = require("./call_sites.cjs");
const { isInProject } = require("./sleeps.cjs");

const { COTENANT_ROOT = "." } = process.env;
const MOST_FRAMES = 60;

/** @type {((message: object) => unknown) | undefined} */
let send;
/** @type {Set<string>} The files and functions that the running test has been seen in. */
const known = new Set();

function report() {
  const functions = callSites(MOST_FRAMES).flatMap((frame) => {
    const [path, name] = [frame.getFileName() ?? "", frame.getFunctionName() ?? ""];
    const isNew = !known.has(`${path} ${name}`);
    known.add(`${path} ${name}`);
    const file = isNew && path.startsWith("file:") ? fileURLToPath(path) : path;
    return isNew && file.startsWith("/") && isInProject({ file }) ? [[relative(COTENANT_ROOT, file), name.split(".").pop()]] : [];
  });
  if (functions.length) send?.({ ran: { functions } });
}

/** @param {{ query: Function }} prototype of a client or a pool */
function watch(prototype) {
  prototype.query = new Proxy(prototype.query, { apply: (...call) => (report(), Reflect.apply(...call)) });
}

/** @param {(message: object) => unknown} sender */
function startTest(sender) {
  send = sender;
  known.clear();
}

module.exports = { startTest, watch };
