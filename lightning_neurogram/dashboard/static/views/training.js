// The maps of training examples above those of held-out ones, and their gap.

import { el, note } from "../dom.js";
import { markedGroups } from "../evidence.js";
import { difference } from "../maps.js";
import { strength } from "../rules.js";
import {
  activationLegend,
  examplesLink,
  FAINT_MEANS,
  mapOrBlank,
  matrix,
  paged,
  plusOrMinus,
  sizeAndError,
  specOf,
} from "./parts.js";

const PER_PAGE = 10;

/** @type {import("../types.js").View} */
export const training = {
  title: "Training",
  uses: ["layer", "step"],
  applies: (outline) => outline.hasTraining,
  async draw(scene) {
    const { source, state, outline } = scene;
    const [grouping, load] = [
      outline.groupings[0],
      (/** @type {number} */ step) => source.training(state.run, state.layer, step),
    ];
    const found = await load(scene.step);
    if (!found) throw new Error(`Up to step ${scene.step}, no training examples were run through this layer.`);
    const own = await source.layer(state.run, state.layer, grouping, found.heldOut.step);
    const geometry = { ...own.geometry, limit: Math.max(own.geometry.limit, found.limit) };
    const heldOut = { ...own, geometry };
    const inTraining = {
      geometry,
      frame: found.training,
      history: () => ({ steps: [found.training.step], frames: [found.training] }),
    };
    const marked = markedGroups(scene, grouping);
    const { groups, pager } = paged(scene, geometry, marked, PER_PAGE);
    const size = groups.length > 6 ? 72 : 120;
    const columns = groups.map((group) => {
      const name = geometry.names[group];
      const cell = (/** @type {import("../maps.js").Spec | null} */ spec, /** @type {(string | Node)[]} */ lines) =>
        el(
          "td",
          { className: marked.has(group) ? "marked" : "" },
          mapOrBlank(scene, spec, size),
          ...lines.map((line) => el("small", {}, line)),
        );
      const [first, second] = [
        specOf(inTraining, group, size, `${name}, training`),
        specOf(heldOut, group, size, `${name}, held out`),
      ];
      const [gap, noise] = [
        first && second && difference(first, second, `${name}, gap`),
        Math.hypot(inTraining.frame.noise[group], heldOut.frame.noise[group]),
      ];
      const captions = (/** @type {import("../types.js").Frame} */ frame) => [
        sizeAndError(frame, group),
        frame.scores?.[group] ?? "",
      ];
      return [
        cell(first, captions(inTraining.frame)),
        cell(second, [...captions(heldOut.frame), second ? examplesLink(scene, grouping, name) : ""]),
        cell(gap && { ...gap, strength: strength(noise, gap.values) }, [plusOrMinus(noise, gap?.values ?? null)]),
      ];
    });
    const table = matrix(
      grouping,
      groups.map((group) => geometry.names[group]),
      ["training", "held out", "gap"].map((side, row) => [side, columns.map((cells) => cells[row])]),
    );
    const key = note(`The gap is training less held out. \u00b1 is the sampling error. ${FAINT_MEANS}`);
    return {
      title: state.layer,
      details: [`training and held-out examples, by ${grouping}`],
      step: found.heldOut.step,
      nodes: [...pager, activationLegend(geometry, inTraining.frame, heldOut.frame), key, table],
      layer: heldOut,
      prefetch: {
        load: (step) => source.frame(state.run, state.layer, grouping, step),
        most: source.roomFor(heldOut.frame),
      },
    };
  },
};
