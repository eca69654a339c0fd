// What entropy says of the units, and what pruning was measured to cost.

import { chart } from "../chart.js";
import { legend } from "../colours.js";
import { button, el, note } from "../dom.js";
import { unitsToText } from "../units.js";
import { figure } from "./gallery.js";

/** @typedef {import("../types.js").Scene} Scene */

/** @param {Scene} scene */
function entropyMap({ geometry, frame, maps, state }) {
  /** @type {import("../colours.js").Scale} */
  const scale = { kind: "rising", low: 0, high: 1 };
  const map = maps.add({ mesh: geometry.mesh, values: frame.entropy, scale, size: 340, name: "entropy" });
  const detail = `${frame.dead.length} dead, ${frame.rare.length} rare`;
  return el("div", {}, figure(map, state.layer, detail), legend(scale, "entropy"));
}

/** @param {Scene} scene @param {string} what @param {number[]} units */
const selecting = (scene, what, units) => button(`Select ${what}`, () => scene.change({ units: unitsToText(units) }));

/** @type {import("../types.js").View} */
export const entropy = {
  title: "Entropy",
  async draw(scene) {
    const { overview, source, state, frame } = scene;
    const percents = [...Array(101).keys()];
    const frames = await Promise.all(
      overview.layers.map((layer) => source.frame(state.run, layer, overview.groupings[0], frame.step)),
    );
    /** @type {[string, (number | null)[]][]} */
    const lines = frames.map((found, at) => {
      const sorted = found?.entropy.slice().sort() ?? [];
      const values = percents.map((share) => sorted[Math.round((share / 100) * (sorted.length - 1))]);
      return [overview.layers[at], values.map((value) => (Number.isFinite(value) ? value : null))];
    });
    return [
      el(
        "p",
        { className: "row" },
        selecting(scene, "dead units", frame.dead),
        selecting(scene, "rare units", frame.rare),
      ),
      note(`Over ${overview.groupings[0]}. At 1, a unit tells no group apart.`),
      el("div", { className: "gallery" }, entropyMap(scene), chart("units, sorted (%)", percents, lines, [480, 340])),
    ];
  },
};

/** @type {import("../types.js").View} */
export const pruning = {
  title: "Pruning",
  draw(scene) {
    const { pruning: measured, candidates } = scene.overview;
    const controls = el(
      "p",
      { className: "row" },
      selecting(scene, "entropy's candidates", candidates[scene.state.layer]),
    );
    if (!measured) {
      const advice =
        "The cost of pruning is unmeasured. It is measured when a fit ends, if time allows, or by compare_pruning(model, data).";
      return [controls, note(advice), entropyMap(scene)];
    }
    const { axis, curves, verdict } = measured;
    const amounts = Object.values(curves)[0].map(([amount]) => amount);
    /** @type {[string, number[]][]} */
    const lines = Object.entries(curves).map(([name, points]) => [name, points.map((point) => point[1])]);
    const drawn = chart("hidden units removed (%)", amounts, lines, [480, 340]);
    return [
      controls,
      el("p", {}, verdict),
      note(`The ${axis} at the last step, with no retraining.`),
      el("div", { className: "gallery" }, drawn, entropyMap(scene)),
    ];
  },
};
