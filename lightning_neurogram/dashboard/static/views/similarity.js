// The distances between the groups' maps, as a heat map.

import { legend, paint } from "../colours.js";
import { el, note, short } from "../dom.js";
import { ofLayer, paged } from "./parts.js";

/** @param {Float32Array | null} one @param {Float32Array | null} other */
function distance(one, other) {
  if (!one || !other) return NaN;
  let sum = 0;
  for (let unit = 0; unit < one.length; unit++) sum += (one[unit] - other[unit]) ** 2;
  return Math.sqrt(sum);
}

/** @type {import("../types.js").View} */
export const similarity = {
  title: "Similarity",
  uses: ["layer", "grouping", "step"],
  async draw(scene) {
    const layer = await scene.layer();
    const { groups, pager } = paged(scene, layer.geometry);
    const { values } = layer.frame;
    const names = groups.map((group) => layer.geometry.names[group]);
    const distances = groups.flatMap((one) => groups.map((other) => distance(values[one], values[other])));
    /** @type {import("../colours.js").Scale} */
    const scale = { isBlue: true, low: 0, high: Math.max(...distances.filter(Number.isFinite), 1e-9) };
    const side = Math.max(14, Math.min(44, Math.floor(560 / groups.length)));
    const pixels = side * groups.length;
    const pairAt = (/** @type {number} */ x, /** @type {number} */ y) =>
      [y, x].map((at) => Math.min(Math.floor(at / side), groups.length - 1));
    const canvas = el("canvas", {
      width: pixels,
      height: pixels,
      role: "img",
      ariaLabel: "distances between the groups",
    });
    const field = new Float32Array(pixels * pixels);
    for (let at = 0; at < field.length; at++) {
      field[at] = distances[Math.floor(at / pixels / side) * groups.length + Math.floor((at % pixels) / side)];
    }
    paint(canvas, field, scale);
    canvas.onpointermove = (event) => {
      const [row, column] = pairAt(event.offsetX, event.offsetY);
      canvas.title = `${names[row]} and ${names[column]}: ${short(distances[row * groups.length + column])}`;
    };
    canvas.onclick = (event) => {
      const [group, other] = pairAt(event.offsetX, event.offsetY).map((at) => names[at]);
      scene.change({ view: "compare", against: "group", group, other });
    };
    const labels = (/** @type {string} */ className) =>
      el("div", { className }, ...names.map((name) => el("span", { title: name }, name)));
    const grid = el("div", { className: "distances" }, labels("rows"), canvas, el("div"), labels("columns"));
    grid.style.setProperty("--side", `${side}px`);
    const nodes = [
      ...pager,
      legend(scale, "distance between two groups' maps"),
      note("Click a pair to compare it."),
      grid,
    ];
    return { ...ofLayer(scene, layer, scene.state.grouping, nodes), layer: undefined };
  },
};
