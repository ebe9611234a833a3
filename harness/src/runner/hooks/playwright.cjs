// Follows Playwright, by what each worker tells the process that started it.
"use strict";

const { dirname } = require("node:path");

/**
 * @typedef {{ file: string, titlePath: string[], project: { name: string }, expectedStatus: string }} TestInfo
 * @typedef {{ status: string, expectedStatus: string, errors: { message?: string, stack?: string }[] }} Ending
 * @typedef {{ stepId: string, parentStepId?: string, category: string, title: string }} Step
 * @typedef {{ method: string, params: Ending & Step }} WorkerEvent
 * @typedef {{ waitForTimeout(this: unknown, ms: number): Promise<void> }} Frame
 * @typedef {{ on(event: "page", listener: (page: { mainFrame(): Frame }) => void): void }} Context
 */

/** @param {TestInfo} info @param {Ending} ending */
function resultOf({ file }, { status, expectedStatus, errors }) {
  if (status === "skipped" || status === "interrupted") return { outcome: "skipped" };
  if (status === expectedStatus) return { outcome: "passed" };
  return require("./feed.cjs").failure(file, errors[0] ?? { message: `it ${status}` });
}

/** `waitForTimeout` is a sleep whose timer is far from the test's stack. @param {string} library */
function reportWaits(library) {
  /** @type {object | undefined} */
  let patched;
  /** @param {Frame} frame */
  function patch(frame) {
    const prototype = /** @type {Frame} */ (Object.getPrototypeOf(frame));
    if (patched === prototype) return;
    const { waitForTimeout } = (patched = prototype);
    prototype.waitForTimeout = function (ms) {
      return require("./sleeps.cjs").asOwn(ms, (length) => waitForTimeout.call(this, length));
    };
  }
  const watch = (/** @type {Context} */ context) => context.on("page", (page) => patch(page.mainFrame()));
  const core = require(require.resolve("playwright-core", { paths: [library] }));
  core._instrumentation?.addListener({ runAfterCreateBrowserContext: watch, onDidCreateBrowserContext: watch });
}

/** @param {string} globals the module that knows the current test, whose folder is Playwright's */
function follow(globals) {
  const feed = require("./feed.cjs");
  const { send } = process;
  /** @type {{ test: string, info: TestInfo, setUp?: string } | undefined} */
  let open;
  let isFirst = true;
  function begin() {
    const info = /** @type {TestInfo} */ (require(globals).currentTestInfo());
    const test = feed.nameOf(info.file, info.titlePath.slice(1)) + (info.project.name && ` [${info.project.name}]`);
    if (isFirst && process.env.COTENANT_SLEEPS) reportWaits(dirname(globals));
    isFirst = false;
    // Other projects may depend on a set-up project, so its tests always run.
    if (!feed.isWanted(test) && !isNeededByOthers(info)) return void (info.expectedStatus = "skipped");
    open = { test, info };
    feed.start(test);
    feed.markSetUp(test, true);
  }
  /** @param {WorkerEvent} event */
  function hear({ method, params }) {
    if (method === "testBegin") begin();
    if (!open) return;
    const { test } = open;
    if (method === "stepBegin" && params.title === "Before Hooks") open.setUp = params.stepId;
    if (method === "stepEnd" && params.stepId === open.setUp) {
      feed.markSetUp(test, false);
      feed.send({ body: { test } });
    }
    if (method === "stepBegin" && params.title === "After Hooks") feed.send({ teardown: { test } });
    if (method === "testEnd") {
      feed.send({ finish: { test, result: resultOf(open.info, params) } });
      open = undefined;
    }
  }
  if (!send) return;
  process.send = new Proxy(send, {
    apply(real, self, args) {
      if (args[0]?.method === "__dispatch__") hear(args[0].params);
      return Reflect.apply(real, self, args);
    },
  });
}

/** @param {TestInfo & { config?: { projects: { dependencies: string[], teardown?: string }[] } }} info */
const isNeededByOthers = ({ config, project }) =>
  config?.projects.some(({ dependencies, teardown }) => [...dependencies, teardown].includes(project.name));

/** Called with each module of Playwright's that is loaded. @param {string} file */
function onLoad(file) {
  if (!/\/lib\/(common\/)?globals\.js$/.test(file)) return;
  const isWorker = /\/lib\/(worker\/workerProcessEntry|common\/process)\.js$/.test(process.argv[1] ?? "");
  if (isWorker) follow(file);
  // This process starts the web server, and so connects although it runs no test.
  else if (process.argv[2] === "test") require("./feed.cjs");
}

module.exports = { onLoad };
