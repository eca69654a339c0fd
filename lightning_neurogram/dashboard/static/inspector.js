// The side panel: the unit under the pointer, and the selected units.

import { chart } from "./chart.js";
import { button, el, note, short } from "./dom.js";

/** @typedef {import("./types.js").Scene} Scene */

const MOST_ROWS = 100;
const MOST_LINES = 4;

/** @param {Scene} scene @param {number} unit @param {string[]} series the run, layer and grouping on show */
export function unitPanel({ frame, geometry, overview, source }, unit, series) {
  if (unit < 0 || unit >= geometry.mesh.count) {
    return [
      note(
        "Point at a map to see a unit. Click for its region, or drag a lasso. By keyboard: Tab to a map, then the arrows, Enter and Escape.",
      ),
    ];
  }
  const valued = frame.values.flatMap((values, group) => (values ? [{ group, value: values[unit] }] : []));
  valued.sort((one, other) => other.value - one.value);
  const strongest = [...valued].sort((one, other) => Math.abs(other.value) - Math.abs(one.value)).slice(0, MOST_LINES);
  const frames = overview.steps.map((step) => source.cached(series, step));
  /** @type {[string, (number | null)[]][]} */
  const lines = strongest.map(({ group }) => [
    geometry.names[group],
    frames.map((then) => then?.values[group]?.[unit] ?? null),
  ]);
  const shown =
    valued.length > MOST_ROWS ? [...valued.slice(0, MOST_ROWS / 2), ...valued.slice(-MOST_ROWS / 2)] : valued;
  const rows = shown.map(({ group, value }) =>
    el("tr", {}, el("th", {}, geometry.names[group]), el("td", {}, short(value))),
  );
  const flag = frame.dead.includes(unit) ? ", dead" : frame.rare.includes(unit) ? ", rare" : "";
  return [
    el("h2", {}, `Unit ${unit}`),
    note(`entropy ${short(frame.entropy[unit])}${flag}`),
    chart("step", overview.steps, lines, [290, 190]),
    el("table", { className: "values" }, ...rows),
  ];
}

/** @param {Scene} scene @param {number[]} units */
export function selectionPanel({ state, change }, units) {
  if (!units.length) return [];
  const numbers = `[${units.join(", ")}]`;
  const python = `explain(model, data, ${JSON.stringify(state.layer)}, ${numbers}).plot()`;
  const text = el("textarea", { value: python, readOnly: true, rows: 3, ariaLabel: "Python" });
  // Unlike the clipboard API, a selection can be copied on a TensorBoard that is served over plain HTTP.
  const copy = (/** @type {string} */ part) => () => {
    text.focus();
    text.setSelectionRange(python.lastIndexOf(part), python.lastIndexOf(part) + part.length);
    document.execCommand("copy");
  };
  const buttons = [
    button("Copy numbers", copy(numbers)),
    button("Copy Python", copy(python)),
    button("Clear", () => change({ units: "" })),
  ];
  return [el("h2", {}, `${units.length} selected`), text, el("p", { className: "row" }, ...buttons)];
}
