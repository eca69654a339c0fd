import { el, note } from "../dom.js";

/**
 * The view that shows what a finding is based on.
 * @param {import("../types.js").Finding} finding
 * @param {string[]} groupings
 * @returns {Partial<import("../types.js").State>}
 */
function evidenceOf({ kind, groups, grouping: own }, groupings) {
  if (kind === "overconfidence") return { view: "confidence" };
  if (kind === "unused_units") return { view: "entropy" };
  if (kind === "encoded_attribute") return { view: "maps", grouping: groups[0] };
  if (!kind.endsWith("_labels") && kind !== "alike_classes" && kind !== "unfamiliar_examples")
    return { view: "maps", grouping: own ?? groupings[0] };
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
        el("h2", {}, finding.severity === "problem" ? "Problem: " : "Note: ", finding.message),
        el("p", {}, finding.evidence),
        ...finding.symptoms.map((symptom) => note(`It also explains: ${symptom}`)),
        ...(finding.examples.length ? [note(`Examples: ${finding.examples.slice(0, 20).join(", ")}`)] : []),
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
