// Elements and helpers that several views share.

import { around, legend } from "../colours.js";
import { button, choice, count, el, link, percent, short } from "../dom.js";
import { relativeError } from "../rules.js";
import { unitsToText } from "../units.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {import("../types.js").Layer} Layer */

export const FAINT_MEANS = "A faint map is within its sampling error.";

/** One page of the groups, by default the first with a marked one, and a list to choose others from. @param {Scene} scene @param {import("../types.js").Geometry} geometry @param {Set<number>} [marked] */
export function paged({ state, change }, { order, names }, marked = new Set(), perPage = 64) {
  const pages = Math.ceil(order.length / perPage);
  const wanted = state.page ? Number(state.page) : order.findIndex((group) => marked.has(group)) / perPage;
  const page = Math.max(Math.min(Math.floor(wanted) || 0, pages - 1), 0);
  /** @type {[string, string][]} */
  const options = [...Array(pages).keys()].map((at) => [`${at}`, `${at + 1}: from ${names[order[at * perPage]]}`]);
  return {
    groups: order.slice(page * perPage, (page + 1) * perPage),
    pager:
      pages > 1
        ? [
            el(
              "p",
              { className: "row" },
              choice("page", options, `${page}`, (page) => change({ page })),
            ),
          ]
        : [],
  };
}

/** @param {Node} picture @param {string} name @param {(string | Node)[]} details a line each */
export const figure = (picture, name, ...details) =>
  el(
    "figure",
    {},
    picture,
    el("figcaption", {}, el("b", {}, name), ...details.filter(Boolean).map((line) => el("small", {}, line))),
  );

/** The `Spec` of one group's map; null for an empty group. @param {Layer} layer @param {number} group @param {number} size @returns {import("../maps.js").Spec | null} */
export function specOf(layer, group, size, name = layer.geometry.names[group]) {
  const [{ mesh, limit }, values] = [layer.geometry, layer.frame.values[group]];
  return values
    ? { mesh, values, scale: around(limit), size, name, strength: layer.frame.strengths[group], layer, group }
    : null;
}

/** @param {Scene} scene @param {import("../maps.js").Spec | null} spec @param {number} size */
export function mapOrBlank({ maps }, spec, size) {
  if (spec) return maps.add(spec);
  const blank = el("div", { className: "empty" });
  blank.style.width = blank.style.height = `${size}px`;
  return blank;
}

/** @param {number} noise @param {Float32Array | null} values */
export function plusOrMinus(noise, values) {
  const error = values ? relativeError(noise, values) : NaN;
  return Number.isFinite(error) ? `\u00b1${percent(Math.min(error, 9.99))}` : "";
}

/** @param {import("../types.js").Frame} frame @param {number} group */
export const sizeAndError = (frame, group) =>
  `n=${count(frame.counts[group])} ${plusOrMinus(frame.noise[group], frame.values[group])}`.trim();

/** @param {Scene} scene @param {string} grouping @param {string} name the group's @param {(Node | string)[]} children */
export function examplesLink({ change }, grouping, name, ...children) {
  const element = link(
    `Examples of ${name}`,
    () => change({ view: "examples", grouping, rows: name, finding: "" }),
    ...(children.length ? children : ["examples"]),
  );
  element.classList.toggle("to-examples", !children.length);
  return element;
}

/** @param {import("../types.js").Geometry} geometry @param {import("../types.js").Frame[]} frames */
export function activationLegend({ limit, meaning }, ...frames) {
  const peak = Math.max(...frames.map((frame) => frame.peak));
  return legend(around(limit), meaning + (peak > 1.01 * limit ? `; some go beyond, up to ${short(peak)}` : ""));
}

/** @param {string} corner @param {string[]} columns @param {[string, HTMLElement[]][]} rows */
export function matrix(corner, columns, rows) {
  const heads = columns.map((name) => el("th", { scope: "col" }, name));
  const lines = rows.map(([name, cells]) => el("tr", {}, el("th", { scope: "row" }, el("div", {}, name)), ...cells));
  return el(
    "table",
    { className: "matrix" },
    el("tr", {}, el("th", { className: "note" }, corner), ...heads),
    ...lines,
  );
}

/** The result of `draw` for a view of one layer, with the side panel and prefetching. @param {Scene} scene @param {Layer} layer @param {string} grouping @param {Node[]} nodes @returns {import("../types.js").Drawn} */
export function ofLayer({ source, state }, layer, grouping, nodes, details = [`by ${grouping}`]) {
  const load = (/** @type {number} */ step) => source.frame(state.run, state.layer, grouping, step);
  return {
    title: state.layer,
    details,
    step: layer.frame.step,
    nodes,
    layer,
    prefetch: { load, most: source.roomFor(layer.frame) },
  };
}

/** @param {Scene} scene */
export async function healthOf({ source, state, outline, step }) {
  const load = (/** @type {number} */ at) => source.health(state.run, outline.smallMaps.groups, at);
  const health = await load(step);
  if (!health) throw new Error(`Up to step ${step}, no snapshot can be read.`);
  return { health, prefetch: { load, most: 9 } };
}

/** A button that selects these units. @param {Scene} scene @param {string} what @param {number[]} units */
export function selectButton({ change }, what, units) {
  const select = () => change({ units: unitsToText(units), unit: "", clicked: "" });
  return units.length
    ? button(`Select ${what}`, select)
    : el("span", { className: "note" }, `This layer has no ${what}.`);
}
