// The layers by steps: their separation, their effective rank, and how far their weights moved.

import { colourOf } from "../colours.js";
import { count, el, link, note } from "../dom.js";
import { rules } from "../rules.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {import("../types.js").Trend} Trend */

export const NOT_MEASURED = "The layers of this run have not been measured.";

/** @param {Trend} trend */
export const stepHeads = ({ steps }) => steps.map((step) => el("th", { scope: "col" }, count(step)));

/** One layer's row of a table. Each tile opens the layer's maps at its step. @param {Scene} scene @param {Trend} trend @param {Trend["tables"][0]} table @param {string} layer */
export function tiles({ change, outline }, trend, table, layer) {
  const row = trend.layers.indexOf(layer);
  return trend.steps.map((step, column) => {
    const open = () => change({ view: "maps", layer, grouping: outline.groupings[0], step: String(step) });
    const text = table.texts[row]?.[column];
    const tile = el("td", { className: "tile" }, link(`Maps of ${layer} at step ${step}`, open, text || "\u00b7"));
    if (text) tile.style.background = colourOf(-rules.deepestTile * table.shades[row][column]);
    return tile;
  });
}

/** @type {import("../types.js").View} */
export const layers = {
  title: "Layers",
  uses: [],
  async draw(scene) {
    const trend = await scene.source.trend(scene.state.run);
    if (!trend) throw new Error(NOT_MEASURED);
    const tables = trend.tables.map((table) => {
      const rows = trend.layers.map((layer, row) => {
        const name = el("th", { scope: "row", title: layer }, trend.names[row]);
        return el(
          "tr",
          { className: scene.finding?.pointer.layer === layer ? "marked" : "" },
          name,
          ...tiles(scene, trend, table, layer),
        );
      });
      const head = el("tr", {}, el("th", {}, "step"), ...stepHeads(trend));
      return el("div", {}, el("h2", {}, table.heading), el("table", { className: "layers" }, head, ...rows));
    });
    const key = note(
      `The first layer is on top, and a stronger blue is more. Click a tile for that layer's maps at that step. ${trend.footnote}`,
    );
    return {
      title: "Layers by steps",
      details: [],
      step: null,
      nodes: [key, el("div", { className: "gallery wide" }, ...tables)],
    };
  },
};
