// Colour scales that colour-blind readers can tell apart: blue against orange-red, and plain lightness.

import { el, pen, short } from "./dom.js";

const STOPS = {
  light: {
    diverging: ["#0b3c8c", "#3f8fd8", "#fafafa", "#f0603c", "#8f0b1e"],
    rising: ["#08306b", "#6baed6", "#f2f6fb"],
  },
  dark: {
    diverging: ["#b5e2ff", "#2f8fe0", "#303030", "#f0682a", "#ffdcae"],
    rising: ["#ffffd9", "#41a6b4", "#25304a"],
  },
};
export const SERIES = ["#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#33bbee", "#999933", "#999999"];
const LEVELS = 255;

/** @typedef {{kind: "diverging" | "rising", low: number, high: number}} Scale */

/** @param {number} limit @returns {Scale} */
export const around = (limit) => ({ kind: "diverging", low: -limit, high: limit });

/** @type {Map<string[], Uint32Array>} */ const palettes = new Map();

/** @param {Scale["kind"]} kind */
function palette(kind) {
  const stops = STOPS[document.body.classList.contains("dark") ? "dark" : "light"][kind];
  let colours = palettes.get(stops);
  if (!colours) {
    const context = pen(el("canvas", { width: LEVELS, height: 1 }));
    const gradient = context.createLinearGradient(0.5, 0, LEVELS - 0.5, 0);
    for (const [number, stop] of stops.entries()) gradient.addColorStop(number / (stops.length - 1), stop);
    context.fillStyle = gradient;
    context.fillRect(0, 0, LEVELS, 1);
    colours = new Uint32Array(context.getImageData(0, 0, LEVELS, 1).data.buffer);
    palettes.set(stops, colours);
  }
  return colours;
}

/** Fill a canvas with a value for each of its pixels; NaN stays clear. @param {HTMLCanvasElement} canvas @param {ArrayLike<number>} field @param {Scale} scale */
export function paint(canvas, field, { kind, low, high }) {
  const [colours, image] = [palette(kind), new ImageData(canvas.width, canvas.height)];
  const [pixels, factor] = [new Uint32Array(image.data.buffer), (LEVELS - 1) / (high - low)];
  for (let pixel = 0; pixel < pixels.length; pixel++) {
    const level = (field[pixel] - low) * factor;
    if (!Number.isNaN(level))
      pixels[pixel] = colours[level < 0 ? 0 : level > LEVELS - 1 ? LEVELS - 1 : (level + 0.5) | 0];
  }
  pen(canvas).putImageData(image, 0, 0);
}

/** @param {Scale} scale @param {string} meaning */
export function legend(scale, meaning) {
  const bar = el("canvas", { width: 160, height: 1, className: "bar" });
  paint(
    bar,
    Array.from({ length: 160 }, (_, at) => at / 159),
    { kind: scale.kind, low: 0, high: 1 },
  );
  const text = (/** @type {string} */ words) => el("span", {}, words);
  return el("p", { className: "legend" }, text(short(scale.low)), bar, text(short(scale.high)), text(meaning));
}
