const { describe, it } = require("node:test");

require("./pair.cjs")(describe, it);
