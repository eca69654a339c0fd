// The constants of Python's pictures, which the server sends so that the page draws alike.

export const rules = /** @type {import("./types.js").Rules} */ ({});

/** As `strength` in `results/fading.py`, for the differences of maps that the page computes itself. @param {number} noise @param {Float32Array} values */
export function strength(noise, values) {
  const { errors, strengths } = rules.fading;
  const along = (relativeError(noise, values) - errors[0]) / (errors[1] - errors[0]) || 0;
  return strengths[0] + Math.min(Math.max(along, 0), 1) * (strengths[1] - strengths[0]);
}

/** @param {number} noise @param {Float32Array} values */
export function relativeError(noise, values) {
  let squares = 0;
  for (const value of values) squares += value * value;
  return noise / Math.sqrt(squares);
}
