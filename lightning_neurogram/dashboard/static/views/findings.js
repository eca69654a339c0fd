// The list of problems and notes, each with buttons to its evidence.

import { el, note } from "../dom.js";
import { findingButtons } from "../evidence.js";
import { healthOf } from "./parts.js";

/** @type {import("../types.js").View} */
export const findings = {
  title: "Findings",
  uses: ["step"],
  async draw(scene) {
    const { health, prefetch } = await healthOf(scene);
    const entries = health.findings.map((finding, number) =>
      el(
        "article",
        { className: `finding ${finding.severity === "problem" ? "problem" : ""}` },
        el("h2", {}, finding.severity === "problem" ? "Problem: " : "Note: ", finding.message),
        el("p", {}, finding.evidence),
        ...finding.symptoms.map((symptom) => note(`It also explains: ${symptom}`)),
        note(finding.advice),
        el("p", { className: "row" }, ...findingButtons(scene, finding, `${health.step}.${number}`)),
      ),
    );
    const meaning = note("A problem is something to act on before you trust the run. A note is context.");
    return {
      title: "Findings",
      details: [],
      step: health.step,
      nodes: [el("p", {}, `${health.verdict}.`), meaning, ...entries],
      prefetch,
    };
  },
};
