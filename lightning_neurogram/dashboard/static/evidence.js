// The buttons and the banner that lead from a finding to its maps and examples. In the URL, a finding is "step.number".

import { button, el, note } from "./dom.js";
import { unitsToText } from "./units.js";

/** @typedef {import("./types.js").Scene} Scene */
/** @typedef {import("./types.js").Finding} Finding */

/** @param {import("./source.js").Source} source @param {import("./types.js").State} state @param {import("./types.js").Outline} outline */
export async function findingOf(source, state, outline) {
  if (!/^\d+\.\d+$/.test(state.finding)) return null;
  const [step, number] = state.finding.split(".").map(Number);
  const health = await source.health(state.run, outline.smallMaps.groups, step);
  return (health?.step === step && health.findings[number]) || null;
}

/** The groups that the chosen finding marks in that grouping. @param {Scene} scene @param {string} grouping */
export const markedGroups = ({ finding }, grouping) =>
  new Set(finding?.pointer.grouping === grouping ? finding.pointer.groups : []);

/** @param {Scene} scene @param {Finding} finding @param {string} name as in the URL */
export function findingButtons({ change, state }, finding, name) {
  const { view, layer, grouping, outcome } = finding.pointer;
  const [step, count] = [name.split(".")[0], finding.examples.length];
  const units = view === "entropy" ? unitsToText(finding.units) : "";
  const toMaps = () => change({ view, layer, grouping, outcome, step, units, finding: name, rows: "" });
  const toExamples = () => change({ view: "examples", step, finding: name, rows: "" });
  const isOpen = (/** @type {string} */ one) => state.finding === name && state.view === one;
  return [
    ...(view === "examples" || isOpen(view) ? [] : [button("Show the evidence", toMaps, name)]),
    ...(count && !isOpen("examples") ? [button(`Show ${count} example${count > 1 ? "s" : ""}`, toExamples, name)] : []),
  ];
}

/** The banner above a view, which says what the chosen finding looks like there. @param {Scene} scene */
export function evidenceBanner(scene) {
  const { finding, state, change } = scene;
  if (!finding) return [];
  const buttons = findingButtons(scene, finding, state.finding);
  if (finding.units.length && state.layer === finding.pointer.layer && state.view === "training") {
    buttons.push(button("Select its units", () => change({ units: unitsToText(finding.units) })));
  }
  const { view, sentence } = finding.pointer;
  const words = el(
    "div",
    {},
    el("h2", {}, finding.message),
    note(`${finding.evidence} (From the snapshot at step ${state.finding.split(".")[0]}.)`),
    el(
      "p",
      { id: "to-see" },
      state.view === view || state.view !== "examples" ? sentence : "Its examples, the most telling first.",
    ),
    el(
      "p",
      { className: "row" },
      ...buttons,
      button("Close", () => change({ finding: "" })),
    ),
  );
  return [
    el(
      "article",
      { className: `banner ${finding.severity === "problem" ? "problem" : ""}` },
      words,
      ...(finding.place ? [placeInInput(finding.place)] : []),
    ),
  ];
}

/** The outline of an input along its two longest axes, with the place marked. @param {NonNullable<Finding["place"]>} place */
function placeInInput({ shape, start, stop }) {
  const longest = [...shape.keys()].sort((one, other) => shape[one] - shape[other]).slice(-2);
  const [across, down] = longest.sort((one, other) => other - one);
  const mark = el("div", { className: "mark" });
  const span = (/** @type {number | undefined} */ axis) =>
    (axis === undefined ? [0, 1] : [start[axis] / shape[axis], (stop[axis] - start[axis]) / shape[axis]]).map(
      (share) => `${100 * share}%`,
    );
  [mark.style.left, mark.style.width, mark.style.top, mark.style.height] = [...span(across), ...span(down)];
  return el(
    "figure",
    {},
    el("div", { className: "place" }, mark),
    el("figcaption", {}, el("small", {}, "where in the input")),
  );
}
