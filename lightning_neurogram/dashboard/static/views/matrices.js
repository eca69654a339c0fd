// Maps in rows and columns: by confidence, and the confusion matrix.

import { choice, el, note, percent } from "../dom.js";
import { activationLegend, mapOf } from "./gallery.js";

/** @typedef {import("../types.js").Scene} Scene */

const FEWEST = 10;
const MOST_CLASSES = 20;

/** @param {string} corner @param {string[]} columns @param {[string, HTMLElement[]][]} rows */
function matrix(corner, columns, rows) {
  const head = el(
    "tr",
    {},
    el("th", { className: "note" }, corner),
    ...columns.map((name) => el("th", { scope: "col" }, name)),
  );
  const lines = rows.map(([name, cells]) => el("tr", {}, el("th", { scope: "row" }, name), ...cells));
  return el("table", { className: "matrix" }, head, ...lines);
}

/** @param {Scene} scene @param {number} group @param {number} size @param {string} caption */
function cell(scene, group, size, caption) {
  const count = scene.frame.counts[group];
  const className = count < FEWEST ? "faded" : "";
  return el("td", { className }, ...(count ? [mapOf(scene, group, size)] : []), el("small", {}, caption));
}

/** @type {import("../types.js").View} */
export const confidence = {
  title: "Confidence",
  grouping: "confidence",
  draw(scene) {
    const { geometry, frame, state, change } = scene;
    const [classes, bins] = geometry.axes;
    const outcome = Number(state.outcome === "wrong");
    const shown = [...bins.keys()].slice(classes.length > 1 ? Math.floor(bins.length / classes.length) : 0);
    const cellAt = (/** @type {number} */ at) => {
      const [total, accuracy] = [frame.counts[2 * at] + frame.counts[2 * at + 1], frame.accuracy?.[at] ?? 1];
      if (!total) return el("td");
      const shaded = cell(scene, 2 * at + outcome, 76, `${frame.counts[2 * at + outcome]}/${total}`);
      shaded.style.background = `rgb(128 128 128 / ${0.08 + 0.6 * (1 - accuracy)})`;
      shaded.classList.toggle("overconfident", frame.overconfident?.includes(at));
      shaded.title = `accuracy ${percent(accuracy)}`;
      return shaded;
    };
    return [
      el(
        "p",
        { className: "row" },
        choice("predictions", ["right", "wrong"], state.outcome || "right", (outcome) => change({ outcome })),
      ),
      activationLegend(scene),
      note(
        `Greyer cells are less accurate; framed ones are overconfident; maps of under ${FEWEST} examples are faded.`,
      ),
      matrix(
        "predicted / confidence",
        shown.map((bin) => bins[bin]),
        classes.map((name, row) => [name, shown.map((bin) => cellAt(row * bins.length + bin))]),
      ),
    ];
  },
};

/** @type {import("../types.js").View} */
export const confusion = {
  title: "Confusion",
  grouping: "confusion",
  draw(scene) {
    const [names, counts] = [scene.geometry.axes[0], scene.frame.counts];
    const all = [...names.keys()];
    const errors = all.map((one) =>
      all.reduce(
        (sum, other) => sum + (one === other ? 0 : counts[one * all.length + other] + counts[other * all.length + one]),
        0,
      ),
    );
    const shown = [...all]
      .sort((one, other) => errors[other] - errors[one])
      .slice(0, MOST_CLASSES)
      .sort((one, other) => one - other);
    const cellAt = (/** @type {number} */ at) => cell(scene, at, shown.length > 12 ? 44 : 68, `${counts[at] || ""}`);
    return [
      activationLegend(scene),
      ...(shown.length < all.length ? [note(`The ${shown.length} most confused classes.`)] : []),
      matrix(
        "label / predicted",
        shown.map((at) => names[at]),
        shown.map((row) => [names[row], shown.map((column) => cellAt(row * all.length + column))]),
      ),
    ];
  },
};
