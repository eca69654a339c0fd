// The side panel: the selected units, and the unit under the pointer or else the one that was clicked.

import { chart } from "./chart.js";
import { button, el, note, refill, short } from "./dom.js";
import { Maps } from "./maps.js";
import { filledIn, pythonBox } from "./python.js";
import { unitsFromText, unitsToText } from "./units.js";

/** @typedef {import("./types.js").Scene} Scene */
/** @typedef {import("./types.js").Layer} Layer */
/** @typedef {import("./maps.js").Pointed} Pointed */

const MOST_ROWS = 100;
const MOST_LINES = 4;
const HELP =
  "Point at a map to see a unit. Click for its region, or drag a lasso. By keyboard: Tab to a map, then the arrows, Enter and Escape.";

export class Inspector {
  #selection = el("div", { id: "selection" });
  #selectionChart = el("div");
  #unit = el("div", { id: "unit", ariaLive: "polite" });
  element = el("aside", { hidden: true }, this.#selection, this.#unit);
  /** @type {{scene: Scene, layer: Layer} | null} */ #shown = null;
  /** @type {Pointed | null} */ #pointed = null;

  /** @param {(changes: Partial<import("./types.js").State>) => void} change */
  constructor(change) {
    this.change = change;
  }

  /** Makes the `Maps` for the view that is about to be drawn, wired to this panel. @param {import("./types.js").State} state */
  newMaps(state) {
    return new Maps(
      state.units,
      (pointed) => this.#point(pointed),
      (units, unit, clicked) => this.change({ units: unitsToText(units), unit: String(unit ?? ""), clicked }),
    );
  }

  /** @param {Scene} scene @param {Layer | undefined} layer */
  show(scene, layer) {
    if (!layer) return this.hide();
    const isSameLayer = ["run", "layer"].every(
      (key) => Reflect.get(scene.state, key) === Reflect.get(this.#shown?.scene.state ?? {}, key),
    );
    this.#pointed = this.#pointed && isSameLayer ? scene.maps.find(this.#pointed.unit, this.#pointed.spec.name) : null;
    [this.#shown, this.element.hidden] = [{ scene, layer }, false];
    const units = unitsFromText(scene.state.units, layer.geometry.mesh.count);
    refill(this.#selection, units.length ? this.#selectionPanel(scene, units) : []);
    this.showHistories();
  }

  hide() {
    [this.#shown, this.#pointed, this.element.hidden] = [null, null, true];
    for (const panel of [this.#selection, this.#unit]) panel.replaceChildren();
  }

  showHistories() {
    if (!this.#shown) return;
    const { scene, layer } = this.#shown;
    const units = unitsFromText(scene.state.units, layer.geometry.mesh.count);
    const clicked = scene.maps.find(0, scene.state.clicked)?.spec.group;
    refill(
      this.#selectionChart,
      units.length > 1 ? [note("Their mean over training"), history("selection", layer, units, clicked)] : [],
    );
    this.#point(this.#pointed);
  }

  /** @param {Pointed | null} pointed */
  #point(pointed) {
    this.#pointed = pointed;
    if (!this.#shown) return;
    const { scene, layer } = this.#shown;
    const shown = pointed ?? (scene.state.unit ? scene.maps.find(Number(scene.state.unit), scene.state.clicked) : null);
    scene.maps.mark(shown);
    refill(this.#unit, shown ? unitPanel(shown, layer) : [el("div", { className: "reading" }, note(HELP))]);
  }

  /** @param {Scene} scene @param {number[]} units */
  #selectionPanel({ state, outline }, units) {
    const clear = button("Clear", () => this.change({ units: "", unit: "", clicked: "" }));
    const code = `${filledIn(outline.python.explain, [state.layer, units])}.plot()`;
    const box = state.layer === "input" ? clear : pythonBox(code, { "Copy numbers": `[${units.join(", ")}]` }, [clear]);
    return [el("h2", {}, `${units.length} selected`), box, this.#selectionChart];
  }
}

/** @param {Pointed} pointed @param {Layer} usual */
function unitPanel({ unit, spec, readings }, usual) {
  const row = (/** @type {[string, number]} */ [name, value]) =>
    el("tr", {}, el("th", {}, name), el("td", {}, short(value)));
  const own = el("table", { className: "values own" }, ...readings.map(row));
  if (unit < 0) return [el("div", { className: "reading" }, el("h2", {}, "At this place"), own)];
  const title = el("h2", {}, `Unit ${unit}${spec.foreign ? " of the other run" : ""}`);
  if (spec.parts) return [el("div", { className: "reading" }, title, own)];
  const layer = spec.layer ?? usual;
  const { frame, geometry } = layer;
  /** @type {[string, number][]} */
  const valued = frame.values.flatMap((values, group) => (values ? [[geometry.names[group], values[unit]]] : []));
  valued.sort((one, other) => other[1] - one[1]);
  const shown =
    valued.length > MOST_ROWS ? [...valued.slice(0, MOST_ROWS / 2), ...valued.slice(-MOST_ROWS / 2)] : valued;
  const flag = frame.dead.includes(unit) ? ", dead" : frame.rare.includes(unit) ? ", rare" : "";
  return [
    el("div", { className: "reading" }, title, own),
    note(`entropy ${short(frame.entropy[unit])}${flag}`),
    history("unit", layer, [unit], spec.group),
    el("table", { className: "values all" }, ...shown.map(row)),
  ];
}

/** A chart of the units' mean over training, for the group `first` and the groups where it is strongest now. @param {string} name @param {Layer} layer @param {number[]} units @param {number} [first] */
function history(name, layer, units, first) {
  const mean = (/** @type {Float32Array | null | undefined} */ values) =>
    values ? units.reduce((sum, unit) => sum + values[unit], 0) / units.length : null;
  const sizes = layer.frame.values.map((values) => Math.abs(mean(values) ?? 0));
  const strongest = [...sizes.keys()]
    .filter((group) => layer.frame.counts[group])
    .sort((one, other) => sizes[other] - sizes[one]);
  const groups = [...new Set([...(first === undefined ? [] : [first]), ...strongest])].slice(0, MOST_LINES);
  const { steps, frames } = layer.history();
  /** @type {[string, (number | null)[]][]} */
  const lines = groups.map((group) => [layer.geometry.names[group], frames.map((then) => mean(then?.values[group]))]);
  return chart(name, "step", steps, lines, [290, 170]);
}
