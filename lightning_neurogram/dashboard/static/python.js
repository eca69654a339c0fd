// Python for the user to copy. It runs wherever their `model` and `data` are defined.

import { button, el, note } from "./dom.js";

const FOR_FIGURES = 'In a script, add .savefig("figure.png").';

/**
 * Puts the arguments into a call that `views/snippets.py` wrote.
 * @param {string} template
 * @param {(string | number[] | string[])[]} values the arguments after the model and the data
 */
export function filledIn(template, values) {
  const literal = (/** @type {any} */ value) =>
    Array.isArray(value) ? `[${value.map((one) => JSON.stringify(one)).join(", ")}]` : JSON.stringify(value);
  return template.replace("<arguments>", () => values.map(literal).join(", "));
}

/** @param {string} code @param {Record<string, string>} parts by the name of its button, what else can be copied @param {Node[]} more buttons */
export function pythonBox(code, parts = {}, more = [], hint = FOR_FIGURES) {
  const text = el("textarea", { value: code, readOnly: true, rows: 4, ariaLabel: "Python" });
  // Unlike the clipboard API, a selection can be copied on a TensorBoard that is served over plain HTTP.
  const copy = (/** @type {string} */ part) => () => {
    text.focus();
    text.setSelectionRange(code.indexOf(part), code.indexOf(part) + part.length);
    document.execCommand("copy");
  };
  const buttons = Object.entries({ ...parts, "Copy Python": code }).map(([name, part]) => button(name, copy(part)));
  return el(
    "div",
    { className: "python" },
    text,
    el("p", { className: "row" }, ...buttons, ...more),
    note(`model and data are yours, the latter held out. ${hint}`),
  );
}
