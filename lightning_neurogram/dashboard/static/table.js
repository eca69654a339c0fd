// The table of examples as data: which rows a filter leaves, in what order, and as CSV.

import { rules } from "./rules.js";

/** @typedef {import("./types.js").Column} Column */

const COMPARISON = /^\s*(<=|>=|<|>|=)?\s*(.+?)\s*$/;

/** What a number has to meet: a value, a comparison such as ">0.9", or several of those. Null if it is neither. @param {string} text */
export function numberTest(text) {
  const tests = text
    .replace(/([<>=])\s+/g, "$1")
    .trim()
    .split(/\s+/)
    .map((part) => {
      const [, sign = "=", digits = ""] = COMPARISON.exec(part) ?? [];
      const bound = Math.fround(Number(digits));
      if (!digits || Number.isNaN(bound)) return null;
      return (/** @type {number} */ value) =>
        (sign.includes("=") && (value === bound || value === Number(digits))) ||
        (sign[0] === "<" && value < bound) ||
        (sign[0] === ">" && value > bound);
    });
  return tests.includes(null) ? null : (/** @type {number} */ value) => tests.every((test) => test?.(value));
}

/** @param {number[]} rows @param {Column[]} columns @param {URLSearchParams} filters by column: one of its texts, or what `numberTest` takes */
export function filtered(rows, columns, filters) {
  let left = rows;
  for (const { name, values, texts } of columns) {
    const wanted = filters.get(name);
    const test = wanted && (texts ? (/** @type {number} */ value) => texts[value] === wanted : numberTest(wanted));
    if (test) left = left.filter((row) => test(values[row]));
  }
  return left;
}

/** What is not known comes last. @param {number[]} rows @param {Column} column @param {boolean} falling */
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
