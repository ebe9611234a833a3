/* global describe, it */
require("./pair.cjs")(describe, it);
