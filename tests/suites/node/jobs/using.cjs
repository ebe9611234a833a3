// A helper in a file of its own, which goes around a whole test.
module.exports = async (open, body) => await body(await open());
