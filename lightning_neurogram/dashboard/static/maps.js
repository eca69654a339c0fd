// The maps on the page, and what pointing at one does to all of them.

import { paint } from "./colours.js";
import { el, pen, themed } from "./dom.js";

/**
 * @typedef {object} Spec
 * @property {import("./mesh.js").Mesh} mesh
 * @property {Float32Array} values
 * @property {import("./colours.js").Scale} scale
 * @property {number} size in CSS pixels
 * @property {string} name
 * @property {Float32Array} [field] pixels to show in place of the values'
 * @property {boolean} [foreign] of other units than the chosen layer's, so that it cannot be pointed at
 */

const VISIBLE = 0.1;
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {number} size */
export const sideOf = (size) => Math.round(size * Math.min(devicePixelRatio, 2));

export class Maps {
  /** @type {{canvas: HTMLCanvasElement, marker: HTMLElement, spec: Spec}[]} */ #shown = [];
  /** @type {Set<number>} */ #selected = new Set();
  /** @type {Map<string, HTMLCanvasElement>} */ #veils = new Map();
  #pointed = -1;

  /** @param {(unit: number) => void} onPoint @param {(units: number[]) => void} onSelect */
  constructor(onPoint, onSelect) {
    this.onPoint = onPoint;
    this.onSelect = onSelect;
  }

  /** Start on a new view. @param {number[]} selected */
  begin(selected) {
    this.#shown = [];
    this.#selected = new Set(selected);
    this.#veils.clear();
  }

  /** @param {Spec} spec */
  add(spec) {
    const side = sideOf(spec.size);
    const canvas = el("canvas", { width: side, height: side, id: `map-${this.#shown.length}`, role: "img" });
    const marker = el("span", { className: "marker", hidden: true });
    canvas.ariaLabel = spec.name;
    canvas.style.width = `${spec.size}px`;
    this.#draw(canvas, spec);
    if (!spec.foreign) {
      this.#shown.push({ canvas, marker, spec });
      this.#listen(canvas, spec);
    }
    return el("div", { className: "map" }, canvas, marker);
  }

  /** @param {HTMLCanvasElement} canvas @param {Spec} spec */
  #draw(canvas, spec) {
    paint(canvas, spec.field ?? spec.mesh.field(spec.values, canvas.width), spec.scale);
    if (this.#selected.size && !spec.foreign) pen(canvas).drawImage(this.#veil(spec.mesh, canvas.width), 0, 0);
  }

  /** Dims what is not selected, and outlines what is. @param {Spec["mesh"]} mesh @param {number} side */
  #veil(mesh, side) {
    let veil = this.#veils.get(String(side));
    if (!veil) {
      veil = el("canvas", { width: side, height: side });
      const inside = mesh.field(
        Float32Array.from(mesh.x, (_, unit) => Number(this.#selected.has(unit))),
        side,
      );
      const [dim, edge] = [new Path2D(), new Path2D()];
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
      this.#veils.set(String(side), veil);
    }
    return veil;
  }

  /** @param {HTMLCanvasElement} canvas @param {Spec} spec */
  #listen(canvas, spec) {
    const { mesh, values, scale } = spec;
    /** @type {number[][] | null} */ let lasso = null;
    const place = (/** @type {PointerEvent} */ event) => [event.offsetX / spec.size, event.offsetY / spec.size];
    const selectRegion = (/** @type {number} */ unit) => {
      const middle = (scale.low + scale.high) / 2;
      this.onSelect(
        mesh.region(
          unit,
          values.map((value) => value - middle),
          VISIBLE * (scale.high - middle),
        ),
      );
    };
    canvas.tabIndex = 0;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      lasso = [place(event)];
    };
    canvas.onpointermove = (event) => {
      const [x, y] = place(event);
      if (!lasso) return this.#point(mesh.nearest(x, y));
      lasso.push([x, y]);
      this.#draw(canvas, spec);
      pen(canvas).strokeStyle = themed("ink");
      pen(canvas).stroke(pathOf(lasso, canvas.width));
    };
    canvas.onpointerup = (event) => {
      const [[x, y], drawn] = [place(event), lasso ?? []];
      lasso = null;
      if (drawn.every((at) => Math.hypot(at[0] - x, at[1] - y) < 0.03)) return selectRegion(mesh.nearest(x, y));
      const path = pathOf(drawn, 1000);
      this.onSelect(
        [...mesh.x.keys()].filter((unit) => pen(canvas).isPointInPath(path, 1000 * mesh.x[unit], 1000 * mesh.y[unit])),
      );
    };
    canvas.onkeydown = (event) => {
      const from = this.#pointed >= 0 && this.#pointed < mesh.count ? this.#pointed : mesh.nearest(0.5, 0.5);
      if (event.key in ARROWS) this.#point(mesh.towards(from, ARROWS[event.key]));
      else if (event.key === "Enter") selectRegion(from);
      else if (event.key === "Escape") this.onSelect([]);
      else return;
      event.preventDefault();
    };
  }

  /** @param {number} unit */
  #point(unit) {
    for (const { marker, spec } of this.#shown) {
      marker.hidden = false;
      marker.style.left = `${100 * spec.mesh.x[unit]}%`;
      marker.style.top = `${100 * spec.mesh.y[unit]}%`;
    }
    if (unit !== this.#pointed) this.onPoint(unit);
    this.#pointed = unit;
  }
}

/** @param {number[][]} places @param {number} side */
function pathOf(places, side) {
  const path = new Path2D();
  for (const [x, y] of places) path.lineTo(x * side, y * side);
  path.closePath();
  return path;
}
