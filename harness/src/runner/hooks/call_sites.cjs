// The current stack as V8 has it. Putting it into words would look up source maps, which is slow and drops who awaits.
"use strict";

/** Innermost first, with the callers that await. @param {number} most @returns {NodeJS.CallSite[]} */
function callSites(most) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (/** @type {Error} */ _, /** @type {unknown} */ raw) => raw, stackTraceLimit: most + 1 });
  const stack = /** @type {unknown} */ (new Error().stack);
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return Array.isArray(stack) ? stack.slice(1) : [];
}

module.exports = { callSites };
