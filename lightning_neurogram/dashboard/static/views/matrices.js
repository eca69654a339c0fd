// Maps in rows and columns: by confidence, and the confusion matrix.

import { choice, count, el, note, percent } from "../dom.js";
import { markedGroups } from "../evidence.js";
import { activationLegend, examplesLink, FAINT_MEANS, matrix, ofLayer, specOf } from "./parts.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {import("../types.js").Layer} Layer */

const MOST_ROWS = 22; // Of more classes, those that are never predicted are left out.

/** @param {Scene} scene @param {Layer} layer @param {string} grouping @param {number} size */
function cells(scene, layer, grouping, size) {
  const marked = markedGroups(scene, grouping);
  return (/** @type {number} */ group, prefix = "", /** @type {Node[]} */ above = []) => {
    const [spec, number] = [specOf(layer, group, size), `${prefix}${count(layer.frame.counts[group])}`];
    const caption = spec ? examplesLink(scene, grouping, spec.name, number) : prefix && number;
    const shown = el(
      "td",
      { className: marked.has(group) ? "marked" : "" },
      ...(spec ? [scene.maps.add(spec)] : []),
      ...above,
      el("small", {}, caption),
    );
    shown.style.minWidth = `${size}px`;
    return shown;
  };
}

/** @param {Scene} scene @param {string} grouping */
function layerBy(scene, grouping) {
  if (scene.outline.groupings.includes(grouping)) return scene.layer(grouping);
  throw new Error(
    `This run has no "${grouping}" groups. They need labels, and Neurogram(groups=["label", "${grouping}"]).`,
  );
}

/** A matrix is offered for any classifier. Only those have confidence groups. @param {string} grouping */
const applies =
  (grouping) =>
  (/** @type {import("../types.js").Outline} */ { groupings }) =>
    groupings.includes(grouping) || groupings.includes("confidence");

/** @type {import("../types.js").View} */
export const confidence = {
  title: "Confidence",
  uses: ["layer", "step"],
  applies: applies("confidence"),
  async draw(scene) {
    const layer = await layerBy(scene, "confidence");
    const { geometry, frame } = layer;
    const [classes, bins] = geometry.axes;
    const outcome = scene.state.outcome === "wrong" ? "wrong" : "right";
    const cell = cells(scene, layer, "confidence", 60);
    // Each cell of the matrix is two groups: its right predictions, then its wrong ones.
    const hasAny = (/** @type {number} */ at) => frame.counts[2 * at] + frame.counts[2 * at + 1] > 0;
    const isReachable = (/** @type {number} */ bin) =>
      bin >= Math.floor(bins.length / classes.length) || classes.length === 1;
    const shown = [...bins.keys()].filter(
      (bin) => isReachable(bin) || classes.some((_, row) => hasAny(row * bins.length + bin)),
    );
    const rows = [...classes.keys()].filter(
      (row) => classes.length <= MOST_ROWS || shown.some((bin) => hasAny(row * bins.length + bin)),
    );
    const cellAt = (/** @type {number} */ at) => {
      if (!hasAny(at)) return el("td");
      const accuracy = frame.accuracy?.[at] ?? 1;
      const [own, other] = outcome === "wrong" ? [2 * at + 1, 2 * at] : [2 * at, 2 * at + 1];
      const share = frame.counts[other]
        ? examplesLink(scene, "confidence", geometry.names[other], percent(accuracy))
        : percent(accuracy);
      const shaded = cell(own, "n=", [el("b", {}, share)]);
      shaded.style.background = `rgb(128 128 128 / ${0.06 + 0.4 * (1 - accuracy)})`;
      shaded.classList.toggle("overconfident", frame.overconfident?.includes(at));
      shaded.title = `accuracy ${percent(accuracy)}`;
      return shaded;
    };
    const nodes = [
      el(
        "p",
        { className: "row" },
        choice("predictions", ["right", "wrong"], outcome, (outcome) => scene.change({ outcome })),
      ),
      activationLegend(geometry, layer.frame),
      note(
        `Each cell gives its accuracy, and the number n of ${outcome} predictions in its map. Click n for those examples, and the accuracy for the rest. Greyer cells are less accurate, and purple ones overconfident. ${FAINT_MEANS}`,
      ),
      matrix(
        "predicted / confidence",
        shown.map((bin) => bins[bin]),
        rows.map((row) => [classes[row], shown.map((bin) => cellAt(row * bins.length + bin))]),
      ),
    ];
    return ofLayer(scene, layer, "confidence", nodes, [`${outcome} predictions, by confidence`]);
  },
};

/** @type {import("../types.js").View} */
export const confusion = {
  title: "Confusion",
  uses: ["layer", "step"],
  applies: applies("confusion"),
  async draw(scene) {
    const layer = await layerBy(scene, "confusion");
    const { geometry } = layer;
    const [names] = geometry.axes;
    const named = [...markedGroups(scene, "confusion")].flatMap((at) => [
      Math.floor(at / names.length),
      at % names.length,
    ]);
    const shown = [...new Set([...geometry.confused, ...named])].sort((one, other) => one - other);
    const cell = cells(scene, layer, "confusion", shown.length > 12 ? 44 : 64);
    const which = shown.length < names.length ? ` The ${shown.length} most confused classes.` : "";
    const table = matrix(
      "label / predicted",
      shown.map((at) => names[at]),
      shown.map((row) => [names[row], shown.map((column) => cell(row * names.length + column))]),
    );
    const key = note(`The numbers count examples, and lead to them. ${FAINT_MEANS}${which}`);
    return ofLayer(
      scene,
      layer,
      "confusion",
      [activationLegend(geometry, layer.frame), key, table],
      ["by label and prediction"],
    );
  },
};
