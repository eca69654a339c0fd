// A map for each group, and the pages that many groups are split into.

import { around, legend } from "../colours.js";
import { choice, el } from "../dom.js";

/** @typedef {import("../types.js").Scene} Scene */

const PER_PAGE = 64;

/** The groups on show, and a list to choose other pages from. @param {Scene} scene */
export function paged({ geometry, state, change }) {
  const pages = Math.ceil(geometry.order.length / PER_PAGE);
  const page = Math.min(Number(state.page) || 0, pages - 1);
  /** @type {[string, string][]} */
  const options = [...Array(pages).keys()].map((at) => [
    `${at}`,
    `${at + 1}: from ${geometry.names[geometry.order[at * PER_PAGE]]}`,
  ]);
  const list = choice("page", options, `${page}`, (page) => change({ page }));
  return {
    groups: geometry.order.slice(page * PER_PAGE, (page + 1) * PER_PAGE),
    pager: pages > 1 ? [el("p", { className: "row" }, list)] : [],
  };
}

/** @param {Node} picture @param {string} name @param {string} detail */
export const figure = (picture, name, detail = "") =>
  el("figure", {}, picture, el("figcaption", { title: name }, el("b", {}, name), el("small", {}, detail)));

/** @param {Scene} scene @param {number} group @param {number} size */
export function mapOf({ geometry, frame, maps }, group, size) {
  const values = frame.values[group];
  if (values)
    return maps.add({ mesh: geometry.mesh, values, scale: around(geometry.limit), size, name: geometry.names[group] });
  const blank = el("div", { className: "empty" });
  blank.style.width = blank.style.height = `${size}px`;
  return blank;
}

/** @param {Scene} scene */
export const activationLegend = ({ geometry }) =>
  legend(around(geometry.limit), "profile: activation against the average");

/** @type {import("../types.js").View} */
export const gallery = {
  title: "Maps",
  draw(scene) {
    const { groups, pager } = paged(scene);
    const size = groups.length > 24 ? 100 : groups.length > 6 ? 170 : 260;
    const figures = groups.map((group) => {
      const detail = [`n=${scene.frame.counts[group]}`, scene.frame.scores?.[group]].filter(Boolean).join(", ");
      return figure(mapOf(scene, group, size), scene.geometry.names[group], detail);
    });
    return [...pager, activationLegend(scene), el("div", { className: "gallery" }, ...figures)];
  },
};
