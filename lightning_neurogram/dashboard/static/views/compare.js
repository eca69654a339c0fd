// Two groups, two steps or two runs side by side, and their difference.

import { around, legend } from "../colours.js";
import { choice, el, note } from "../dom.js";
import { sideOf } from "../maps.js";
import { figure } from "./gallery.js";

/** @typedef {import("../types.js").Scene} Scene */

const SIZE = 280;

/** The other side: its layout, its values and its name. @param {Scene} scene @param {string} against @param {string} other @param {string} group */
async function otherSide({ source, state, geometry, frame }, against, other, group) {
  const at = (/** @type {string} */ run, /** @type {number} */ step) =>
    source.frame(run, state.layer, state.grouping, step);
  if (against === "group") return { geometry, values: frame.values[geometry.names.indexOf(other)], name: other };
  if (against === "step") {
    return {
      geometry,
      values: (await at(state.run, Number(other)))?.values[geometry.names.indexOf(group)],
      name: `step ${other}`,
    };
  }
  const theirs = await source.geometry(other, state.layer, state.grouping, state.run);
  const then = await at(other, state.step ? frame.step : Number.MAX_SAFE_INTEGER);
  return { geometry: theirs, values: then?.values[theirs.names.indexOf(group)], name: `${other}, step ${then?.step}` };
}

/** @type {import("../types.js").View} */
export const compare = {
  title: "Compare",
  async draw(scene) {
    const { state, geometry, frame, maps, change } = scene;
    const names = geometry.order.map((at) => geometry.names[at]);
    const group = names.includes(state.group) ? state.group : names[0];
    /** @type {Record<string, string[]>} */
    const others = {
      group: names.filter((name) => name !== group),
      step: scene.overview.steps.map(String),
      run: scene.runs.filter((run) => run !== state.run),
    };
    const kinds = Object.keys(others).filter((kind) => others[kind].length);
    const against = kinds.includes(state.against) ? state.against : kinds[0];
    const other = others[against].includes(state.other) ? state.other : others[against][0];
    const controls = el(
      "p",
      { className: "row" },
      choice("group", names, group, (group) => change({ group })),
      choice("against another", kinds, against, (against) => change({ against, other: "" })),
      choice("namely", others[against], other, (other) => change({ other })),
    );
    const second = await otherSide(scene, against, other, group).catch((/** @type {Error} */ error) => error);
    if (second instanceof Error)
      return [controls, note(`That run cannot be compared with this one. ${second.message}`)];
    const [ours, theirs] = [frame.values[geometry.names.indexOf(group)], second.values];
    if (!ours || !theirs) return [controls, note("One of the two has no examples.")];
    const [mesh, foreign] = [geometry.mesh, against === "run"];
    const scale = around(Math.max(geometry.limit, second.geometry.limit));
    // Pixel by pixel, because another run has other units.
    const subtracted = second.geometry.mesh.field(theirs, sideOf(SIZE));
    const field = mesh.field(ours, sideOf(SIZE)).map((value, at) => value - subtracted[at]);
    const values = foreign ? ours : ours.map((value, unit) => value - theirs[unit]);
    const own =
      against === "group" ? group : against === "step" ? `step ${frame.step}` : `${state.run}, step ${frame.step}`;
    const figures = [
      figure(maps.add({ mesh, values: ours, scale, size: SIZE, name: own }), own),
      figure(
        maps.add({ mesh: second.geometry.mesh, values: theirs, scale, size: SIZE, name: second.name, foreign }),
        second.name,
        foreign ? "turned to match" : "",
      ),
      figure(
        maps.add({ mesh, values, field, scale, size: SIZE, name: "difference", foreign }),
        "difference",
        "first less second",
      ),
    ];
    return [controls, legend(scale, "all three on one scale"), el("div", { className: "gallery" }, ...figures)];
  },
};
