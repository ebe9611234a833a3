#!/usr/bin/env node
// Runs the binary in this machine's platform package.
"use strict";

const { spawn } = require("node:child_process");
const { constants } = require("node:os");

const platformPackage = `cotenant-${process.platform}-${process.arch}`;

function binary() {
  try {
    return require.resolve(`${platformPackage}/cotenant`);
  } catch {
    console.error(`cotenant: the package ${platformPackage} is missing. Install it too, and do not omit optional packages`);
    return process.exit(3);
  }
}

const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
  // A terminal sends Ctrl-C to the binary itself.
  process.on(signal, () => (signal === "SIGINT" && process.stdin.isTTY) || child.kill(signal));
}
child.on("error", (error) => {
  console.error(`cotenant: ${error.message}`);
  process.exit(3);
});
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
