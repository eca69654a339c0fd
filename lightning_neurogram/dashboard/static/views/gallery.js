// A map for each group.

import { el, note } from "../dom.js";
import { markedGroups } from "../evidence.js";
import { inputProfiles } from "./inputs.js";
import { confidence, confusion } from "./matrices.js";
import {
  activationLegend,
  examplesLink,
  FAINT_MEANS,
  figure,
  mapOrBlank,
  ofLayer,
  paged,
  sizeAndError,
  specOf,
} from "./parts.js";

/** @type {import("../types.js").View} */
export const gallery = {
  title: "Maps",
  uses: ["layer", "grouping", "step"],
  async draw(scene) {
    const { run, grouping } = scene.state;
    const pictures = scene.state.layer === "input" && (await scene.source.inputProfiles(run, grouping));
    if (pictures) return inputProfiles(scene, pictures);
    const layer = await scene.layer();
    const { geometry, frame } = layer;
    const inCells = geometry.axes.length > 1 && new Map(Object.entries({ confidence, confusion })).get(grouping);
    if (inCells) return inCells.draw(scene);
    const marked = markedGroups(scene, grouping);
    const { groups, pager } = paged(scene, geometry, marked);
    const size = groups.length > 24 ? 100 : groups.length > 6 ? 160 : 260;
    const figures = groups.map((group) => {
      const name = geometry.names[group];
      const link = frame.counts[group] ? examplesLink(scene, grouping, name) : "";
      const shown = figure(
        mapOrBlank(scene, specOf(layer, group, size), size),
        name,
        sizeAndError(frame, group),
        frame.scores?.[group] ?? "",
        link,
      );
      shown.classList.toggle("marked", marked.has(group));
      return shown;
    });
    const key = note(`\u00b1 is the sampling error. ${FAINT_MEANS}`);
    return ofLayer(scene, layer, grouping, [
      ...pager,
      activationLegend(geometry, frame),
      key,
      el("div", { className: "gallery" }, ...figures),
    ]);
  },
};
