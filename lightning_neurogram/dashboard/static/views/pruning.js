// Which units can go, what that costs, and the line that removes them.

import { chart } from "../chart.js";
import { count, el, link, note } from "../dom.js";
import { pythonBox } from "../python.js";
import { figure, ofLayer, selectButton } from "./parts.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {NonNullable<import("../types.js").Pruning["measured"]>} Measured */

const AS_IT_ENDED = "The model has to be as the fit left it.";

/** @type {import("../types.js").View} */
export const pruning = {
  title: "Pruning",
  uses: ["layer"],
  async draw(scene) {
    const { outline, source, state } = scene;
    const { step, verdict, code, measured } = await source.pruning(state.run);
    const hint = measured
      ? `${AS_IT_ENDED} The cost is with the refit that this line makes: merely silencing the units costs more.`
      : AS_IT_ENDED;
    const answer = [el("p", { id: "advice" }, verdict), ...(code ? [pythonBox(code, {}, [], hint)] : [])];
    if (!measured) return { title: "Pruning", details: [], step, nodes: answer };
    const layer = await source.layer(state.run, state.layer, outline.groupings[0], step);
    const [going, byEntropy] = [measured.onMaps, measured.byEntropy].map((one) => new Map(one).get(state.layer) ?? []);
    const [map, select] = measured.knowsMaps
      ? [[goingMap(scene, layer, going)], [selectButton(scene, "candidates by entropy", byEntropy)]]
      : [[], []];
    const nodes = [
      ...answer,
      el("div", { className: "gallery" }, ...map, costChart(measured)),
      list(scene, measured),
      ...(measured.entropy ? [el("p", { id: "by-entropy" }, `${measured.entropy} `, ...select)] : []),
    ];
    return { ...ofLayer(scene, layer, outline.groupings[0], nodes, [state.layer]), title: "Pruning", step };
  },
};

/** @param {Scene} scene @param {import("../types.js").Layer} layer @param {number[]} going */
function goingMap(scene, { geometry: { mesh } }, going) {
  const values = new Float32Array(mesh.count);
  for (const unit of going) values[unit] = 1;
  const scale = { low: 0, high: 1, isBlue: true };
  const map = scene.maps.add({ mesh, values, scale, centre: 0.5, size: 240, name: "can go" });
  const detail = `blue: the ${count(mesh.count - going.length)} of ${count(mesh.count)} units that stay`;
  return el("div", {}, figure(map, scene.state.layer, detail), selectButton(scene, "units that can go", going));
}

/** @param {Measured} measured */
function costChart({ axis, curves }) {
  const amounts = [...new Set(Object.values(curves).flatMap((points) => points.map(([amount]) => amount)))];
  amounts.sort((one, other) => one - other);
  /** @type {[string, (number | null)[]][]} */
  const lines = Object.entries(curves).map(([name, points]) => [
    name,
    amounts.map((amount) => new Map(points).get(amount) ?? null),
  ]);
  return el("div", {}, note(axis), chart("view", "hidden units removed (%)", amounts, lines, [480, 240]));
}

/** @param {Scene} scene @param {Measured} measured */
function list({ outline, change }, { rows, leftAlone }) {
  const row = (/** @type {string} */ name, /** @type {string[]} */ ...cells) => {
    const head = outline.layers.includes(name) ? link(`Show ${name}`, () => change({ layer: name }), name) : name;
    return el("tr", {}, el("th", { scope: "row" }, head), ...cells.map((cell) => el("td", {}, cell)));
  };
  return el(
    "table",
    { id: "removable" },
    el("tr", {}, ...["layer", "can go", "which"].map((name) => el("th", { scope: "col" }, name))),
    ...rows.map(({ name, units, going, which }) => row(name, `${count(going)} of ${count(units)}`, which)),
    ...leftAlone.map(([name, reason]) => row(name, "none", `left alone: ${reason}`)),
  );
}
