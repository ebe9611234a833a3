// What the hooks for Node's runners share: the line to cotenant, and the tests that it asks for.
"use strict";

const { readFileSync } = require("node:fs");
const { connect } = require("node:net");
const { relative } = require("node:path");
const functions = require("./functions.cjs");
const sites = require("./sites.cjs");
const sleeps = require("./sleeps.cjs");

const { COTENANT_FEED = "", COTENANT_ROOT = ".", COTENANT_SELECTION, COTENANT_EXCLUSION } = process.env;

/** @type {string[] | undefined} */
const wanted = COTENANT_SELECTION ? JSON.parse(readFileSync(COTENANT_SELECTION, "utf8")) : undefined;
const excluded = new Set(COTENANT_EXCLUSION ? JSON.parse(readFileSync(COTENANT_EXCLUSION, "utf8")) : []);
const socket = connect(COTENANT_FEED).unref();
// Once it is connected, a write reaches cotenant at once, ahead of anything that the test sends.
const connected = new Promise((resolve) => socket.on("connect", resolve).on("error", resolve));
/** @param {object} message */
const send = (message) => socket.write(`${JSON.stringify(message)}\n`);
// Playwright's first process only starts the workers and the web server.
const servesAll = !process.send && /\/(playwright|@playwright\/test\/cli\.js|playwright\/cli\.js)$/.test(process.argv[1] ?? "");
const tellsSites = Boolean(process.env.COTENANT_SITES);
send({ pid: process.pid, reports_sleeps: Boolean(process.env.COTENANT_SLEEPS), serves_all: servesAll, tells_sites: tellsSites });
if (tellsSites) socket.on("data", (ids) => String(ids).match(/\d+/g)?.forEach((id) => send({ site: { id: Number(id), site: sites.latest() } })));
const takesTurns = Boolean(process.env.COTENANT_ONE_AT_A_TIME);

/** @param {string} test @param {string | null} parent */
function start(test, parent = null) {
  // A runner that a test starts is none of cotenant's business.
  delete process.env.COTENANT_FEED;
  send({ start: { test, parent } });
  sleeps.follow(send, test);
  functions.startTest(send);
}

/**
 * What a test's `beforeEach` sends is not the application's doing.
 * @param {string} test @param {boolean} isSettingUp
 */
const markSetUp = (test, isSettingUp) => send({ setup: { test, is_under_way: isSettingUp } });

/** @param {string} file @param {string[]} titles */
const nameOf = (file, titles) => `${relative(COTENANT_ROOT, file)}::${titles.join("/")}`;

/**
 * Tests that share a title are numbered, or the second would be taken for a retry of the first.
 * @type {<T>(item: T, siblings: T[], titleOf: (item: T) => string) => string}
 */
function distinctTitle(item, siblings, titleOf) {
  const earlier = siblings.filter((other) => titleOf(other) === titleOf(item)).indexOf(item);
  return earlier > 0 ? `${titleOf(item)} #${earlier + 1}` : titleOf(item);
}

/** A wanted test needs its parents and its subtests too. @param {string} name */
const isWanted = (name) => wanted?.some((other) => `${other}/`.startsWith(`${name}/`) || name.startsWith(`${other}/`)) ?? !excluded.has(name);

/** @param {string} file @param {{ name?: unknown, message?: unknown, stack?: unknown } | null | undefined} error */
function failure(file, error) {
  const line = String(error?.stack).split(`${file}:`)[1]?.split(":")[0];
  // The name of a library's error may be all that says what went wrong.
  const name = error?.message && /^(?!.*Assertion)\w+Error$/.test(String(error.name)) ? `${error.name}: ` : "";
  const message = require("node:util").stripVTControlCharacters(name + String(error?.message ?? error));
  return {
    outcome: "failed",
    // The round trip drops half a character, which would not be valid JSON.
    message: Buffer.from(message.replace(/\s+/g, " ").slice(0, 2000)).toString(),
    location: line && `${relative(COTENANT_ROOT, file)}:${line}`,
  };
}

module.exports = { connected, distinctTitle, failure, isWanted, markSetUp, nameOf, send, start, takesTurns };
