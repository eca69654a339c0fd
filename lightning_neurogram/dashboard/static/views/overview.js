// One screen that says how the run is doing.

import { around } from "../colours.js";
import { count, el, link, note } from "../dom.js";
import { findingButtons } from "../evidence.js";
import { plainMap } from "../maps.js";
import { NOT_MEASURED, stepHeads, tiles } from "./layers.js";
import { examplesLink, FAINT_MEANS, healthOf } from "./parts.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {import("../types.js").Health} Health */

const MAP_SIZE = 42;
const WHAT_MAPS_ARE = `A map places a layer's units in a disc, like ones side by side. Red or orange units are more active for that group than on average, and blue ones less. ${FAINT_MEANS} Click a tile or a map to open it.`;

/** @type {import("../types.js").View} */
export const overview = {
  title: "Overview",
  uses: ["step"],
  async draw(scene) {
    const { source, state, outline } = scene;
    const [{ health, prefetch }, trend, ...geometries] = await Promise.all([
      healthOf(scene),
      source.trend(state.run),
      ...outline.smallMaps.layers.map((layer) => source.geometry(state.run, layer, outline.groupings[0])),
    ]);
    const reading = el(
      "div",
      { id: "reading" },
      el("h2", {}, "How the model was read"),
      note(outline.reading.join(" ")),
    );
    const columns = el(
      "div",
      { className: "overview" },
      ...(health.rankings.length
        ? [el("div", { id: "rankings" }, ...health.rankings.map((one) => bars(scene, one)))]
        : []),
      el("div", {}, ...layerTable(scene, health, trend, geometries), reading),
    );
    const status = outline.hasEnded ? [] : ["has not ended"];
    return {
      title: "Overview",
      details: status,
      step: health.step,
      nodes: [verdict(scene, health), columns],
      prefetch,
    };
  },
};

/** @param {Scene} scene @param {Health} health */
function verdict(scene, { step, verdict, scores, findings }) {
  const problems = findings.flatMap((finding, number) => {
    if (finding.severity !== "problem") return [];
    const buttons = el("span", { className: "row" }, ...findingButtons(scene, finding, `${step}.${number}`));
    return [el("div", { className: "entry" }, el("p", {}, el("b", {}, finding.message), " ", finding.advice), buttons)];
  });
  const notes = findings.length - problems.length;
  const toNotes = notes
    ? [link("Notes", () => scene.change({ view: "findings" }), `${notes} note${notes > 1 ? "s" : ""}`)]
    : [];
  const line = el("p", {}, el("strong", { id: "verdict" }, verdict), ` ${scores} `, ...toNotes);
  return el("article", { className: problems.length ? "problem" : "healthy" }, line, ...problems);
}

/** @param {Scene} scene @param {import("../types.js").Ranking} ranking */
function bars(scene, { grouping, heading, names, counts, lengths, texts }) {
  const rows = names.map((name, at) => {
    const bar = el("div");
    bar.style.width = `${100 * lengths[at]}%`;
    const cells = [el("div", { className: "track" }, bar), texts[at], el("small", {}, `n=${count(counts[at])}`)];
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, examplesLink(scene, grouping, name, name)),
      ...cells.map((one) => el("td", {}, one)),
    );
  });
  return el("div", {}, el("h2", {}, heading), el("table", { className: "bars" }, ...rows));
}

/** A row for each layer: a measure by steps, and then its maps. @param {Scene} scene @param {Health} health @param {import("../types.js").Trend | null} trend @param {import("../types.js").Geometry[]} geometries */
function layerTable(scene, health, trend, geometries) {
  const { outline, change } = scene;
  const { layers, names, groups } = outline.smallMaps;
  const [grouping, table] = [outline.groupings[0], trend?.tables[0]];
  if (!layers.length) return [];
  const rows = layers.map((layer, row) => {
    const [{ mesh, limit, names: groupNames }, small] = [geometries[row], health.smallMaps[layer]];
    const maps = groups.map((group, at) => {
      if (!small?.strengths[at] || small.values.length !== groups.length * mesh.count) return el("td");
      const [values, name] = [
        small.values.subarray(at * mesh.count, (at + 1) * mesh.count),
        `${groupNames[group]} in ${layer}`,
      ];
      const map = plainMap({ mesh, values, scale: around(limit), size: MAP_SIZE, name, strength: small.strengths[at] });
      return el(
        "td",
        {},
        link(`Open the map of ${name}`, () => change({ view: "maps", layer, grouping }), map),
      );
    });
    const byStep = trend && table ? tiles(scene, trend, table, layer) : [];
    return el(
      "tr",
      {},
      el("th", { scope: "row", title: layer }, names[row]),
      ...byStep,
      el("td", { className: "gap" }),
      ...maps,
    );
  });
  const groupNames = groups.map((group) => geometries[0].names[group]);
  const isLong = groupNames.some((name) => name.length > 5);
  const groupHeads = groupNames.map((name) =>
    el("th", { scope: "col", title: name }, el("div", { className: isLong ? "upright" : "" }, name)),
  );
  const steps = trend && table ? stepHeads(trend) : [];
  const part = (/** @type {number} */ shown, /** @type {number} */ all) => (shown < all ? ` (${shown} of ${all})` : "");
  const titles = el(
    "tr",
    { className: "titles" },
    el("th", { colSpan: steps.length + 2 }, el("h2", {}, table?.heading ?? "")),
    el(
      "th",
      { colSpan: groups.length },
      el("h2", {}, `Maps by ${grouping}${part(groups.length, geometries[0].order.length)}`),
    ),
  );
  const heads = el("tr", {}, el("th", {}, steps.length ? "step" : ""), ...steps, el("td"), ...groupHeads);
  const hidden = outline.layers.filter((layer) => layer !== "input").length;
  const remarks = [
    layers.length < hidden ? `These are ${layers.length} of the ${hidden} layers.` : "",
    trend?.footnote ?? NOT_MEASURED,
    WHAT_MAPS_ARE,
  ];
  return [el("table", { className: "layers", id: "small-maps" }, titles, heads, ...rows), note(remarks.join(" "))];
}
