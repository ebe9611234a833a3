// Says where the statement that cotenant is holding comes from. A process that waits has no stack, so this keeps that of
// the latest query through node-postgres.
"use strict";

const { createHash } = require("node:crypto");
const { subscribe } = require("node:diagnostics_channel");
const { relative } = require("node:path");
const { promiseHooks } = require("node:v8");
const { callSites } = require("./call_sites.cjs");
const sleeps = require("./sleeps.cjs");

const { COTENANT_ROOT = "." } = process.env;

/** The hook's own frames, and then the one that has made the promise. */
const FRAMES_OF_A_PROMISE = 5;

/** @type {object} */
let latest = {};
/** @type {unknown} */
let latestText;
/** @type {ReturnType<typeof sleeps.frames> | undefined} The project's frames at its last `await` since the last query. */
let awaiting;
/** @type {{ readyForQuery?: boolean }} The client that has the latest query. */
let sender = {};
let requests = 0;
/** @type {string | null} Names the HTTP request that this process is serving. Its handler's stack has no test on it. */
let request = null;

/** @param {{ file: string, line: string }} frame */
const place = ({ file, line }) => `${relative(COTENANT_ROOT, file)}:${line}`;

/** It runs for every promise, so it takes only a few frames, and does not put them into words. */
function isCalledByProject() {
  const file = callSites(FRAMES_OF_A_PROMISE).map((frame) => frame.getFileName() ?? "").find((name) => name.includes("/") && !name.startsWith("node:") && !name.startsWith(__dirname));
  return sleeps.isInProject({ file: file ?? "" });
}

/**
 * An ORM's query runs only once it is awaited, and on a stack of its own. That `await` has just made a promise, and so
 * have those of its callers, after it.
 */
function notePromise() {
  const own = isCalledByProject() ? sleeps.frames().filter(sleeps.isInProject) : [];
  const [known, outermost] = [awaiting?.at(-1), own.at(-1)];
  const isCaller = known && outermost && place(known) === place(outermost) && own.length < (awaiting?.length ?? 0);
  if (outermost && !isCaller) awaiting = own;
}

/** @param {string | { text?: unknown } | undefined} query */
function noteQuery(query) {
  const all = sleeps.frames();
  const isDirect = all.some(sleeps.isInProject);
  // A pool passes the query on to a client later, from its own stack.
  if (!isDirect && all.some(({ file }) => file.includes("/pg-pool/"))) return;
  const own = isDirect ? all.filter(sleeps.isInProject) : (awaiting ?? []);
  awaiting = [];
  // What wraps a test, as `aroundEach` does, is on only some of its stacks.
  const test = own.find(({ file, name }) => file === sleeps.runningFile() && !name);
  latestText = typeof query === "string" ? query : query?.text;
  latest = own[0] ? { place: place(own[0]), is_tests_own: own[0] === test, call: test ? place(test) : request } : {};
}

/** @param {unknown} message */
function noteRequest(message) {
  const own = (request = `request ${++requests}`);
  const { response } = /** @type {{ response: import("node:http").ServerResponse }} */ (message);
  response.once("close", () => request === own && (request = null));
}

/** @param {{ query: Function }} prototype of a client or a pool */
function watch(prototype) {
  if (!awaiting) {
    promiseHooks.onInit(notePromise);
    subscribe("http.server.request.start", noteRequest);
  }
  awaiting = [];
  prototype.query = new Proxy(prototype.query, { apply: (...call) => ((sender = call[1]), noteQuery(call[2][0]), Reflect.apply(...call)) });
}

function siteOfLatest() {
  const digest = typeof latestText === "string" ? [...createHash("sha256").update(latestText).digest()] : null;
  // Once that query has been answered, a statement comes from another driver.
  return { ...(sender.readyForQuery ? {} : latest), is_of_latest: true, digest };
}

module.exports = { latest: siteOfLatest, watch };
