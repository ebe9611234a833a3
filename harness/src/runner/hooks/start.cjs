// Loaded into every Node process of the command. An old Node could not even parse the hooks, and must still run.
"use strict";

if (require("v8").promiseHooks) require("./preload.cjs");
