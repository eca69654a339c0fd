// A layer's entropy map, and every layer's sorted entropies.

import { chart } from "../chart.js";
import { legend } from "../colours.js";
import { el, note } from "../dom.js";
import { figure, ofLayer, selectButton } from "./parts.js";

/** @typedef {import("../types.js").Scene} Scene */

/** @param {Scene} scene @param {import("../types.js").Layer} layer */
function entropyMap({ maps, state }, { geometry, frame }) {
  const scale = { low: geometry.entropyFloor, high: 1, isBlue: true };
  const map = maps.add({
    mesh: geometry.mesh,
    values: frame.entropy,
    scale,
    centre: (scale.low + 1) / 2,
    size: 340,
    name: "entropy",
  });
  const detail = `step ${frame.step}: ${frame.dead.length} dead, ${frame.rare.length} rare`;
  return el("div", {}, figure(map, state.layer, detail), legend(scale, "entropy"));
}

/** @type {import("../types.js").View} */
export const entropy = {
  title: "Entropy",
  uses: ["layer", "step"],
  async draw(scene) {
    const { outline, source, state } = scene;
    const [grouping, percents] = [outline.groupings[0], [...Array(101).keys()]];
    const layer = await scene.layer(grouping);
    const names = [...new Set([...outline.smallMaps.layers, state.layer])];
    const frames = await Promise.all(names.map((name) => source.frame(state.run, name, grouping, scene.step)));
    /** @type {[string, (number | null)[]][]} */
    const lines = frames.map((found, at) => {
      const sorted = found?.entropy.slice().sort() ?? [];
      const values = percents.map((share) => sorted[Math.round((share / 100) * (sorted.length - 1))]);
      return [names[at], values.map((value) => (Number.isFinite(value) ? value : null))];
    });
    return ofLayer(
      scene,
      layer,
      grouping,
      [
        el(
          "p",
          { className: "row" },
          selectButton(scene, "dead units", layer.frame.dead),
          selectButton(scene, "rare units", layer.frame.rare),
        ),
        note("At 0 a unit answers to one group, and at 1 it tells none apart. The chart has each layer's entropies."),
        el(
          "div",
          { className: "gallery" },
          entropyMap(scene, layer),
          chart("view", "units, sorted (%)", percents, lines, [480, 340]),
        ),
      ],
      [`entropy over ${grouping}`],
    );
  },
};
