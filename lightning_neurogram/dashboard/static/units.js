// Encodes a set of units for the URL as a bit mask in hexadecimal, which stays short for thousands of units.

/** @param {number[]} units */
export function unitsToText(units) {
  const bytes = new Uint8Array(units.reduce((most, unit) => Math.max(most, (unit >> 3) + 1), 0));
  for (const unit of units) bytes[unit >> 3] |= 1 << (unit & 7);
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} text @param {number} count the layer's units */
export function unitsFromText(text, count) {
  const byteOf = (/** @type {number} */ unit) => Number.parseInt(text.slice(2 * (unit >> 3), 2 * (unit >> 3) + 2), 16);
  return text ? [...Array(count).keys()].filter((unit) => byteOf(unit) & (1 << (unit & 7))) : [];
}
