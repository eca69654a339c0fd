import { el, note } from "../dom.js";

/**
 * The view that shows what a finding is based on.
 * @param {import("../types.js").Finding} finding
 * @param {string[]} groupings
 * @returns {Partial<import("../types.js").State>}
 */
function evidenceOf({ kind, groups }, groupings) {
  if (kind === "overconfidence") return { view: "confidence" };
  if (kind === "unused_units") return { view: "entropy" };
  if (kind === "encoded_attribute") return { view: "maps", grouping: groups[0] };
  if (kind === "small_sample") return { view: "maps", grouping: groupings[0] };
  if (groupings.includes("confusion")) return { view: "confusion" };
  if (kind === "unfamiliar_examples") return { view: "confidence", outcome: "wrong" };
  const grouping = groupings.includes("label") ? "label" : groupings[0];
  return { view: "compare", grouping, against: "group", group: groups[0], other: groups[1] };
}

/** @type {import("../types.js").View} */
export const findings = {
  title: "Findings",
  draw({ overview, state, change }) {
    const entries = overview.findings.map((finding) => {
      const onclick = () =>
        change({ ...evidenceOf(finding, overview.groupings), layer: finding.layer ?? state.layer, step: "" });
      const link = el("p", { className: "row" }, el("button", { onclick }, "Show the evidence"));
      return el(
        "article",
        {},
        el("h2", {}, finding.message),
        el("p", {}, finding.evidence),
        note(finding.advice),
        link,
      );
    });
    return [
      note("Of the newest snapshot that was examined."),
      ...(entries.length ? entries : [el("p", {}, "Nothing stands out.")]),
    ];
  },
};
