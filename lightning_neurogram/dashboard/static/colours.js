// Paints values in the palette of Python's pictures, or in its dark version.

import { el, pen, short } from "./dom.js";
import { rules } from "./rules.js";

const LEVELS = 255;

/** @typedef {{low: number, high: number, isBlue?: boolean}} Scale  With `isBlue`, only the blue half of the palette is used. */

/** @param {number} limit @returns {Scale} */
export const around = (limit) => ({ low: -limit, high: limit });

/** @type {Map<string, Uint32Array>} */ const palettes = new Map();

function palette() {
  const stops = document.body.classList.contains("dark") ? rules.dark : rules.light;
  let colours = palettes.get(stops.join());
  if (!colours) {
    const channels = stops.map((stop) => [1, 3, 5].map((at) => Number.parseInt(stop.slice(at, at + 2), 16)));
    const bytes = Uint8ClampedArray.from({ length: 4 * LEVELS }, (_, at) => {
      const along = ((at >> 2) / (LEVELS - 1)) * (stops.length - 1);
      const [below, above] = [Math.floor(along), Math.ceil(along)].map((stop) => channels[stop][at % 4] ?? 255);
      return below + (above - below) * (along % 1);
    });
    colours = new Uint32Array(bytes.buffer);
    palettes.set(stops.join(), colours);
  }
  return colours;
}

/** A value's colour as CSS. @param {number} value from -1 to 1 */
export function colourOf(value) {
  const level = Math.round(((value + 1) / 2) * (LEVELS - 1));
  return `rgb(${new Uint8Array(palette().buffer, 4 * level, 3).join(" ")})`;
}

/** Fill a canvas with a value for each of its pixels; NaN stays clear. @param {HTMLCanvasElement} canvas @param {ArrayLike<number>} field @param {Scale} scale */
export function paint(canvas, field, { low, high, isBlue }, strength = 1) {
  const [colours, image, middle] = [palette(), new ImageData(canvas.width, canvas.height), (LEVELS - 1) / 2];
  const [pixels, top] = [new Uint32Array(image.data.buffer), isBlue ? 0 : 1];
  const factor = (top + 1) / (high - low);
  for (let pixel = 0; pixel < pixels.length; pixel++) {
    const value = (field[pixel] - low) * factor - 1;
    if (!Number.isNaN(value))
      pixels[pixel] = colours[(middle * (1 + strength * Math.min(Math.max(value, -1), top)) + 0.5) | 0];
  }
  pen(canvas).putImageData(image, 0, 0);
}

/** @param {Scale} scale @param {string} meaning */
export function legend(scale, meaning) {
  const bar = el("canvas", { width: 160, height: 1, className: "bar" });
  paint(
    bar,
    Array.from({ length: 160 }, (_, at) => at / 159),
    { ...scale, low: 0, high: 1 },
  );
  const text = (/** @type {string} */ words) => el("span", {}, words);
  return el("p", { className: "legend" }, text(short(scale.low)), bar, text(short(scale.high)), text(meaning));
}
