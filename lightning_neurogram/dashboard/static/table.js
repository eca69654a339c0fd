// The table of examples as data: which rows a filter leaves, in what order, and as CSV.

import { short } from "./dom.js";
import { rules } from "./rules.js";

/** @typedef {import("./types.js").Column} Column */

const COMPARISON = /^(<=|>=|<|>|=)?(.+)$/;

/** Formats a cell. A regression's targets keep more digits than a score. @param {Column} column @param {number} value */
export function textOf({ name, values, texts }, value) {
  if (texts) return texts[value] ?? "";
  if (values instanceof Int32Array) return value < 0 ? "" : String(value);
  return Number.isNaN(value) ? "" : short(value, name === "label" || name === "predicted" ? 6 : 3);
}

/** Parses a filter, which is a value as shown or comparisons such as ">0.9", into a test. Null if it is neither. @param {Column} column @param {string} text */
export function numberTest(column, text) {
  const parts = text
    .replace(/([<>=])\s+/g, "$1")
    .replace(/,(?=\s*[<>=])/g, " ")
    .trim()
    .split(/\s+/);
  const tests = parts.map((part) => {
    const [, sign = "=", digits = ""] = COMPARISON.exec(part) ?? [];
    const bound = column.values instanceof Float32Array ? Math.fround(Number(digits)) : Number(digits);
    if (!digits || Number.isNaN(bound)) return null;
    if (sign === "=")
      return (/** @type {number} */ value) =>
        value === bound || Number.parseFloat(textOf(column, value)) === Number(digits);
    return (/** @type {number} */ value) =>
      (sign[0] === "<" ? value < bound : value > bound) || (sign.length > 1 && value === bound);
  });
  return tests.includes(null) ? null : (/** @type {number} */ value) => tests.every((test) => test?.(value));
}

/** @param {number[]} rows @param {Column[]} columns @param {URLSearchParams} filters by column: one of its texts, or what `numberTest` takes */
export function filtered(rows, columns, filters) {
  let left = rows;
  for (const column of columns) {
    const { name, values, texts } = column;
    const wanted = filters.get(name);
    const test =
      wanted && (texts ? (/** @type {number} */ value) => texts[value] === wanted : numberTest(column, wanted));
    if (test) left = left.filter((row) => test(values[row]));
  }
  return left;
}

/** Sorts the rows by a column, with NaN last. @param {number[]} rows @param {Column} column @param {boolean} falling */
export function sorted(rows, { values }, falling) {
  const key = (/** @type {number} */ row) =>
    Number.isNaN(values[row]) ? Infinity : falling ? -values[row] : values[row];
  return [...rows].sort((one, other) => key(one) - key(other) || 0);
}

/** With the columns of `ExampleTable.to_csv`. @param {number[]} rows @param {Column[]} columns */
export function asCsv(rows, columns) {
  const text = (/** @type {string} */ words) => {
    const safe = rules.formulaStarts.includes(words[0]) ? `'${words}` : words;
    return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const named = columns
    .filter((one) => one.isOfClasses)
    .map((one) => ({ ...one, name: `${one.name}_name`, isOfClasses: false }));
  const all = [...columns, ...named];
  const cell = (/** @type {Column} */ { values, texts, isOfClasses }, /** @type {number} */ row) => {
    if (texts && !isOfClasses) return text(texts[values[row]] ?? "");
    return Number.isNaN(values[row])
      ? ""
      : values instanceof Float32Array
        ? Number(values[row].toPrecision(7))
        : values[row];
  };
  const lines = [all.map(({ name }) => text(name)), ...rows.map((row) => all.map((column) => cell(column, row)))];
  return `\ufeff${lines.map((line) => `${line.join(",")}\r\n`).join("")}`;
}
