// Reports nothing until it sees a test runner start.
"use strict";

const { createHook } = require("node:async_hooks");
const Module = require("node:module");

function watchForNodeTest() {
  const hook = createHook({
    init(_id, type, _trigger, resource) {
      if (type !== "Test") return;
      hook.disable();
      const prototype = Object.getPrototypeOf(resource);
      if (prototype.run && prototype.postRun) require("./node_test.cjs").follow(prototype);
    },
  }).enable();
}

/** @param {(module: Module, file: string) => void} listener */
function afterEachLoad(listener) {
  const prototype = /** @type {{ load: (this: Module, file: string) => void }} */ (/** @type {unknown} */ (Module.prototype));
  const { load } = prototype;
  prototype.load = function (file) {
    load.call(this, file);
    listener(this, file);
  };
}

/** @param {Module} module @param {string} file */
function followRunner(module, file) {
  const { exports } = module;
  if (/\/mocha\/lib\/mocha\.c?js$/.test(file)) require("./mocha.cjs").follow(exports.Runner.prototype);
  if (/\/jest-circus\/(build\/)?runner\.js$/.test(file)) module.exports = require("./jest.cjs").follow(exports.default ?? exports);
  if (/\/jest-jasmine2\/build\/index\.js$/.test(file)) module.exports = require("./jasmine.cjs").follow(exports.default ?? exports);
  if (/\/(playwright|@playwright\/test)\/lib\//.test(file)) require("./playwright.cjs").onLoad(file);
}

/** @param {Module} module @param {string} file */
function watchDriver({ exports }, file) {
  if (!/\/(pg\/lib\/client|pg-pool\/index)\.js$/.test(file)) return;
  if (process.env.COTENANT_SITES) require("./sites.cjs").watch(exports.prototype);
  if (process.env.COTENANT_FUNCTIONS) require("./functions.cjs").watch(exports.prototype);
}

// A worker's state is defined as a global, and nothing else gives it away.
function watchForVitest() {
  const { defineProperty } = Object;
  Object.defineProperty = (target, key, descriptor) => {
    if (key === "__vitest_worker__" && descriptor.value) require("./vitest.cjs").follow(descriptor.value);
    return defineProperty(target, key, descriptor);
  };
}

if (process.env.COTENANT_FEED) {
  if (process.env.COTENANT_SLEEPS) require("./sleeps.cjs").install();
  if (process.env.COTENANT_SITES || process.env.COTENANT_FUNCTIONS) afterEachLoad(watchDriver);
  if (process.env.NODE_TEST_CONTEXT) watchForNodeTest();
  else if (process.env.VITEST) watchForVitest();
  else afterEachLoad(followRunner);
}
