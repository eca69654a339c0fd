// Draws a view's maps. Pointing at a unit or selecting units on one map shows on all of them.

import { paint } from "./colours.js";
import { el, pen, themed } from "./dom.js";
import { rules } from "./rules.js";
import { unitsFromText } from "./units.js";

/**
 * Everything that is needed to draw one map.
 * @typedef {object} Spec
 * @property {import("./mesh.js").Mesh} mesh
 * @property {Float32Array} values
 * @property {import("./colours.js").Scale} scale
 * @property {number} size in CSS pixels
 * @property {string} name
 * @property {number} [strength] the share of its colour that it gets
 * @property {number} [centre] the value that a region lies above or below; by default zero
 * @property {import("./types.js").Layer} [layer] the layer that it is from, if not the view's own
 * @property {number} [group] the index of its group in that layer
 * @property {boolean} [foreign] it shows another run's units, so nothing can be selected on it
 * @property {[Spec, Spec]} [parts] the two maps whose difference it is
 */
/** @typedef {{unit: number, spec: Spec, readings: [string, number][]}} Pointed  The unit is -1 between two runs' maps. */

/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CLICK = 0.03; // If the pointer moves less than this share of the map, it is a click and not a lasso.

/** @param {number} size */
const sideOf = (size) => Math.round(size * Math.min(devicePixelRatio, 2));

/** A map that does not react to the pointer. @param {Spec} spec */
export function plainMap(spec) {
  const side = sideOf(spec.size);
  const canvas = el("canvas", { width: side, height: side, role: "img", ariaLabel: spec.name });
  canvas.style.width = `${spec.size}px`;
  paintMap(canvas, spec);
  return canvas;
}

/** @param {HTMLCanvasElement} canvas @param {Spec} spec */
function paintMap(canvas, { mesh, values, scale, strength, parts, foreign }) {
  // Two runs have different units, so their difference is taken pixel by pixel.
  const [first, second] = parts && foreign ? parts.map((one) => one.mesh.field(one.values, canvas.width)) : [];
  const field = first ? first.map((value, at) => value - second[at]) : mesh.field(values, canvas.width);
  paint(canvas, field, scale, strength);
  const context = pen(canvas);
  context.strokeStyle = themed("outline");
  context.lineWidth = Math.min(devicePixelRatio, 2);
  context.stroke(mesh.outline(canvas.width));
}

/** @param {Spec} first @param {Spec} second @param {string} name */
export function difference(first, second, name) {
  const values = second.foreign ? first.values : first.values.map((value, unit) => value - second.values[unit]);
  return /** @type {Spec} */ ({ ...first, values, name, foreign: second.foreign, parts: [first, second] });
}

export class Maps {
  /** @type {{marker: HTMLElement, spec: Spec}[]} */ #shown = [];
  /** @type {Map<number, HTMLCanvasElement>} */ #overlays = new Map();
  /** @type {Pointed | null} */ #marked = null;

  /**
   * @param {string} selected as in the URL
   * @param {(pointed: Pointed | null) => void} onPoint
   * @param {(units: number[], clicked: number | null, name: string) => void} onSelect with the map's name
   */
  constructor(selected, onPoint, onSelect) {
    this.selected = selected;
    this.onPoint = onPoint;
    this.onSelect = onSelect;
  }

  /** @param {Spec} spec */
  add(spec) {
    const canvas = Object.assign(plainMap(spec), { id: `map-${this.#shown.length}`, tabIndex: 0 });
    const marker = el("span", { className: "marker", hidden: true });
    this.#dim(canvas, spec);
    this.#shown.push({ marker, spec });
    this.#listen(canvas, spec);
    return el("div", { className: "map" }, canvas, marker);
  }

  /** Looks up a unit on the map of that name, or else on the first map. @param {number} unit @param {string} name @returns {Pointed | null} */
  find(unit, name) {
    const spec = (this.#shown.find((one) => one.spec.name === name) ?? this.#shown[0])?.spec;
    return spec && Number.isInteger(unit) && unit >= 0 && unit < spec.mesh.count ? atUnit(spec, unit) : null;
  }

  /** Show where that unit is, on all maps that have it. @param {Pointed | null} pointed */
  mark(pointed) {
    if (!pointed && !this.#marked) return;
    this.#marked = pointed;
    for (const { marker, spec } of this.#shown) {
      marker.hidden = !pointed || pointed.unit < 0 || spec.mesh !== pointed.spec.mesh;
      if (!pointed || marker.hidden) continue;
      marker.style.left = `${100 * spec.mesh.x[pointed.unit]}%`;
      marker.style.top = `${100 * spec.mesh.y[pointed.unit]}%`;
    }
  }

  /** Dims what is not selected, and outlines what is. @param {HTMLCanvasElement} canvas @param {Spec} spec */
  #dim(canvas, { mesh, foreign }) {
    if (!this.selected || foreign) return;
    const side = canvas.width;
    let veil = this.#overlays.get(side);
    if (!veil) {
      veil = el("canvas", { width: side, height: side });
      const isSelected = new Float32Array(mesh.count);
      for (const unit of unitsFromText(this.selected, mesh.count)) isSelected[unit] = 1;
      const [inside, dim, edge] = [mesh.field(isSelected, side), new Path2D(), new Path2D()];
      inside.forEach((share, at) => {
        const borders = [at - 1, at + 1, at - side, at + side].some((next) => !(inside[next] >= 0.5));
        if (share < 0.5 || (share >= 0.5 && borders))
          (share < 0.5 ? dim : edge).rect(at % side, Math.floor(at / side), 1, 1);
      });
      const context = pen(veil);
      context.fillStyle = themed("veil");
      context.fill(dim);
      context.fillStyle = themed("ink");
      context.fill(edge);
      this.#overlays.set(side, veil);
    }
    pen(canvas).drawImage(veil, 0, 0);
  }

  /** @param {HTMLCanvasElement} canvas @param {Spec} spec */
  #listen(canvas, spec) {
    const { mesh, name } = spec;
    /** @type {number[][] | null} */ let lasso = null;
    const place = (/** @type {PointerEvent} */ event) => [event.offsetX / spec.size, event.offsetY / spec.size];
    const repaint = () => {
      paintMap(canvas, spec);
      this.#dim(canvas, spec);
    };
    const selectRegion = (/** @type {number} */ unit) => {
      const centred = spec.values.map((value) => value - (spec.centre ?? 0));
      const largest = centred.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
      if (!spec.foreign) this.onSelect(mesh.region(unit, centred, rules.region * largest), unit, name);
    };
    canvas.onpointerdown = (event) => {
      if (event.button !== 0 || spec.foreign) return;
      canvas.setPointerCapture(event.pointerId);
      lasso = [place(event)];
    };
    canvas.onpointermove = (event) => {
      const [x, y] = place(event);
      if (!lasso) {
        const pointed = mesh.contains(x, y) ? atPlace(spec, x, y) : null;
        if (pointed?.unit !== this.#marked?.unit || pointed?.spec !== this.#marked?.spec || pointed?.unit === -1)
          this.onPoint(pointed);
        return;
      }
      lasso.push([x, y]);
      repaint();
      pen(canvas).strokeStyle = themed("ink");
      pen(canvas).stroke(pathOf(lasso, canvas.width));
    };
    canvas.onpointerleave = () => this.onPoint(null);
    canvas.onpointercancel = () => {
      lasso = null;
      repaint();
    };
    canvas.onpointerup = (event) => {
      const [[x, y], drawn] = [place(event), lasso];
      if (!drawn) return;
      lasso = null;
      repaint();
      if (drawn.every((at) => Math.hypot(at[0] - x, at[1] - y) < CLICK))
        return mesh.contains(x, y) && selectRegion(mesh.nearest(x, y));
      const path = pathOf(drawn, 1000);
      const isInside = (/** @type {number} */ unit) =>
        pen(canvas).isPointInPath(path, 1000 * mesh.x[unit], 1000 * mesh.y[unit]);
      this.onSelect([...mesh.x.keys()].filter(isInside), null, name);
    };
    canvas.onkeydown = (event) => {
      const from =
        this.#marked?.spec.mesh === mesh && this.#marked.unit >= 0 ? this.#marked.unit : mesh.nearest(0.5, 0.5);
      if (event.key in ARROWS) {
        const next = mesh.towards(from, ARROWS[event.key]);
        this.onPoint(atPlace(spec, mesh.x[next], mesh.y[next]));
      } else if (event.key === "Enter") selectRegion(from);
      else if (event.key === "Escape") this.onSelect([], null, "");
      else return;
      event.preventDefault();
    };
  }
}

/** @param {Spec} spec @param {number} unit @returns {Pointed} */
function atUnit(spec, unit) {
  return { unit, spec, readings: [...(spec.parts ?? []), spec].map((one) => [one.name, one.values[unit]]) };
}

/** @param {Spec} spec @param {number} x @param {number} y @returns {Pointed} */
function atPlace(spec, x, y) {
  if (!spec.parts || !spec.foreign) return atUnit(spec, spec.mesh.nearest(x, y));
  const side = sideOf(spec.size);
  const [first, second] = spec.parts.map(
    (one) => one.mesh.field(one.values, side)[Math.floor(y * side) * side + Math.floor(x * side)],
  );
  return {
    unit: -1,
    spec,
    readings: [
      [spec.parts[0].name, first],
      [spec.parts[1].name, second],
      [spec.name, first - second],
    ],
  };
}

/** @param {number[][]} places @param {number} side */
function pathOf(places, side) {
  const path = new Path2D();
  for (const [x, y] of places) path.lineTo(x * side, y * side);
  path.closePath();
  return path;
}
