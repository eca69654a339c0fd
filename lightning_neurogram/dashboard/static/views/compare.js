// Two groups, two steps or two runs side by side, and their difference.

import { around, legend } from "../colours.js";
import { choice, el, note } from "../dom.js";
import { difference } from "../maps.js";
import { strength } from "../rules.js";
import { Unreachable } from "../source.js";
import { examplesLink, FAINT_MEANS, figure, ofLayer, plusOrMinus, sizeAndError, specOf } from "./parts.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {import("../types.js").Layer} Layer */

const SIZE = 280;

/** @param {Scene} scene @param {Layer} own @param {string} against @param {string} other */
async function otherLayer({ source, state }, own, against, other) {
  if (against === "group") return own;
  if (against === "step") return source.layer(state.run, state.layer, state.grouping, Number(other));
  const { steps } = await source.revision(other);
  const step = steps.findLast((one) => !state.step || one <= own.frame.step) ?? steps[0];
  return source.layer(other, state.layer, state.grouping, step, state.run);
}

/** @type {import("../types.js").View} */
export const compare = {
  title: "Compare",
  uses: ["layer", "grouping", "step"],
  async draw(scene) {
    const { state, source, maps, change } = scene;
    const [own, runs] = await Promise.all([scene.layer(), source.comparable(state.run, state.layer)]);
    const filled = [...own.frame.counts.keys()].filter((at) => own.frame.counts[at]);
    const listed = [...new Set([...own.geometry.order, ...filled])];
    const names = listed.map((at) => own.geometry.names[at]);
    const group = names.includes(state.group)
      ? state.group
      : (names.find((_, at) => own.frame.counts[listed[at]]) ?? names[0]);
    /** @type {Record<string, string[]>} */
    const others = { group: names.filter((name) => name !== group), step: scene.steps.map(String), run: runs ?? [] };
    // Keep a run that the URL names but that is gone, so that another is not shown in its place.
    if (state.against === "run" && state.other && !others.run.includes(state.other))
      others.run = [state.other, ...others.run];
    const kinds = Object.keys(others).filter((kind) => others[kind].length);
    const against = kinds.includes(state.against) ? state.against : kinds[0];
    const other = others[against].includes(state.other) ? state.other : others[against][0];
    scene.remember({ group, against, other });
    const controls = el(
      "p",
      { className: "row" },
      choice("group", names, group, (group) => change({ group })),
      choice("against another", kinds, against, (against) => change({ against, other: "" })),
      choice("namely", others[against], other, (other) => change({ other })),
    );
    const drawn = (/** @type {Node[]} */ nodes) =>
      ofLayer(
        scene,
        own,
        state.grouping,
        [controls, ...nodes],
        [`by ${state.grouping}`, `${group} against the ${against} ${other}`],
      );
    const theirs = await otherLayer(scene, own, against, other).catch((/** @type {Error} */ error) => error);
    if (theirs instanceof Unreachable) throw theirs;
    if (theirs instanceof Error) return drawn([note(`The two cannot be compared. ${theirs.message}`)]);
    const scale = around(Math.max(own.geometry.limit, theirs.geometry.limit));
    const side = (/** @type {Layer} */ layer, /** @type {string} */ groupName, /** @type {string} */ run) => {
      const name =
        { group: groupName, step: `step ${layer.frame.step}` }[against] ?? `${run}, step ${layer.frame.step}`;
      const number = layer.geometry.names.indexOf(groupName);
      const spec = specOf(layer, number, SIZE, name);
      const link = run === state.run ? examplesLink(scene, state.grouping, groupName) : "turned to match";
      const details = spec ? [sizeAndError(layer.frame, number), layer.frame.scores?.[number] ?? "", link] : [];
      return (
        spec && { spec: { ...spec, scale, foreign: run !== state.run }, noise: layer.frame.noise[number], details }
      );
    };
    const first = side(own, group, state.run);
    const second = side(theirs, against === "group" ? other : group, against === "run" ? other : state.run);
    if (!first || !second) return drawn([note("One of the two has no examples.")]);
    const gap = difference(first.spec, second.spec, "difference");
    // Two steps or runs share their examples, so their errors do not add up as those of two groups do.
    const noise = against === "group" ? Math.hypot(first.noise, second.noise) : NaN;
    gap.strength =
      against === "group" ? strength(noise, gap.values) : Math.max(first.spec.strength ?? 1, second.spec.strength ?? 1);
    const figures = [
      ...[first, second].map(({ spec, details }) => figure(maps.add(spec), spec.name, ...details)),
      figure(maps.add(gap), "difference", "first less second", plusOrMinus(noise, gap.values)),
    ];
    const isOneStep = against === "step" && own.frame.step === theirs.frame.step && String(scene.step) !== other;
    const remark = isOneStep
      ? ` Both are of step ${own.frame.step}, since only some snapshots have this grouping.`
      : "";
    return drawn([
      legend(scale, "all three on one scale"),
      note(FAINT_MEANS + remark),
      el("div", { className: "gallery" }, ...figures),
    ]);
  },
};
