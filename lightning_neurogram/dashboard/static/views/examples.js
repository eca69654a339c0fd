// The held-out examples of a finding, of a group, or all of them, in a table that sorts and filters.

import { button, count, download, el, link, note, refill } from "../dom.js";
import { filledIn, pythonBox } from "../python.js";
import { asCsv, filtered, numberTest, sorted, textOf } from "../table.js";

/** @typedef {import("../types.js").Scene} Scene */
/** @typedef {import("../types.js").Examples} Examples */
/** @typedef {import("../types.js").Column} Column */

const PER_PAGE = 50;
const IN_PYTHON = 24;
/** @type {Record<string, string>} */
const MEANINGS = {
  index: "In the held-out dataset",
  confidence: "The probability of the prediction",
  error: "1 if the prediction is wrong; the share of wrong positions; or the absolute error",
  doubt: "The higher, the likelier it is that the label is wrong",
};

/** @type {import("../types.js").View} */
export const examples = {
  title: "Examples",
  uses: [],
  ignoresNewSnapshots: true,
  async draw(scene) {
    const table = await scene.source.examples(scene.state.run);
    if (!table)
      throw new Error("This run has no table of examples that can be read. The first release did not store one.");
    const { rows, detail, remark } = chosenRows(scene, table);
    return {
      title: "Examples",
      details: [detail],
      step: table.step,
      nodes: [note(remark), ...new Listing(scene, table, rows).nodes],
    };
  },
};

/** The rows of the chosen finding or group, or else all rows, in their initial order. @param {Scene} scene @param {Examples} table */
function chosenRows({ finding, state }, { columns, members, placesByLoss }) {
  const worstFirst = (/** @type {number[]} */ rows) =>
    rows.sort((one, other) => placesByLoss[one] - placesByLoss[other]);
  const hasLoss = columns.some(({ name, values }) => name === "loss" && values.some((value) => !Number.isNaN(value)));
  const order = hasLoss
    ? "The highest loss comes first."
    : "There is no loss for each example. The first are those whose neighbours have other labels.";
  if (finding) {
    const rowOf = new Map(Array.from(columns[0].values, (index, row) => [index, row]));
    const rows = finding.examples.flatMap((index) => rowOf.get(index) ?? []);
    const missing = finding.examples.length - rows.length;
    return {
      rows,
      detail: "of one finding",
      remark: missing ? `${missing} more are not in this table, which is from another step.` : "",
    };
  }
  if (!state.rows) return { rows: worstFirst([...placesByLoss.keys()]), detail: "all held-out ones", remark: order };
  const own = members[state.grouping];
  const group = own?.names.indexOf(state.rows) ?? -1;
  if (group < 0) throw new Error(`The table does not say which examples are in "${state.rows}" of ${state.grouping}.`);
  const rows = [...own.rows.filter((_, at) => own.groups[at] === group)];
  const remark = own.isWhole
    ? order
    : "An example is in several groups here. The first have most of this one, or miss its label. The numbers are of whole examples.";
  return { rows: own.isWhole ? worstFirst(rows) : rows, detail: `${state.grouping}: ${state.rows}`, remark };
}

/** The table with its filters. It redraws itself, so that a filter keeps the focus while the user types. */
class Listing {
  #head = el("tr");
  #body = el("tbody");
  #bar = el("p", { className: "row" });
  #python = el("div", { className: "beside" });
  #page = 0;

  /** @param {Scene} scene @param {Examples} table @param {number[]} rows */
  constructor(scene, table, rows) {
    this.scene = scene;
    this.table = table;
    this.rows = rows;
    this.sort = scene.state.sort;
    this.filters = new URLSearchParams(scene.state.filter);
    const isKnown = (/** @type {Column} */ { name, values }) =>
      name === "index" || values.some((value) => (values instanceof Int32Array ? value >= 0 : !Number.isNaN(value)));
    this.columns = table.columns.filter(isKnown);
    this.hasInputs = Object.keys(table.inputs).length > 0;
    const filters = el(
      "tr",
      { className: "filters" },
      ...this.columns.map((column) => el("td", {}, this.#filter(column))),
    );
    const listing = el("table", { className: "examples" }, el("thead", {}, this.#head, filters), this.#body);
    this.nodes = [this.#bar, el("div", { className: "listing" }, listing, this.#python)];
    this.#show();
  }

  /** @param {Column} column */
  #filter({ name, texts }) {
    const options = [["", "all"], ...(texts ?? []).filter(Boolean).map((text) => [text, text])];
    const field = texts
      ? el("select", {}, ...options.map(([value, text]) => el("option", { value }, text)))
      : el("input", { placeholder: name === "index" ? "< 100" : "> 0.9", size: 6 });
    Object.assign(field, { ariaLabel: `Filter by ${name}`, value: this.filters.get(name) ?? "" });
    field.oninput = () => {
      if (field.value) this.filters.set(name, field.value);
      else this.filters.delete(name);
      this.#change();
    };
    return field;
  }

  #change() {
    this.#page = 0;
    this.scene.remember({ sort: this.sort, filter: this.filters.toString() });
    this.#show();
  }

  #show() {
    const { table, columns } = this;
    const [falling, by] = [this.sort.startsWith("-"), columns.find(({ name }) => name === this.sort.slice(1))];
    const left = filtered(this.rows, columns, this.filters);
    const rows = by ? sorted(left, by, falling) : left;
    const heads = columns.map((column) => {
      const isFalling = column === by ? !falling : column.values instanceof Float32Array;
      const resort = () => {
        this.sort = `${isFalling ? "-" : "+"}${column.name}`;
        this.#change();
      };
      const label = link(
        `Sort by ${column.name}`,
        resort,
        column.name,
        column === by ? (falling ? " \u25be" : " \u25b4") : "",
      );
      label.title = MEANINGS[column.name] ?? label.title;
      const ariaSort = column === by ? (falling ? "descending" : "ascending") : null;
      return el("th", { scope: "col", className: column.texts ? "" : "number", ariaSort }, label);
    });
    refill(this.#head, [...heads, ...(this.hasInputs ? [el("th", { scope: "col" }, "input")] : [])]);
    const [start, shown] = [this.#page * PER_PAGE, rows.slice(this.#page * PER_PAGE, (this.#page + 1) * PER_PAGE)];
    refill(
      this.#body,
      shown.map((row) => this.#line(row)),
    );
    const turn = (/** @type {string} */ text, /** @type {number} */ pages, /** @type {boolean} */ disabled) => {
      const onclick = () => {
        this.#page += pages;
        this.#show();
      };
      return Object.assign(button(text, onclick), { disabled });
    };
    const save = () => {
      const url = URL.createObjectURL(new Blob([asCsv(rows, table.columns)], { type: "text/csv" }));
      download(url, `${this.scene.state.run}-examples-step${table.step}.csv`);
      setTimeout(() => URL.revokeObjectURL(url), 60_000);
    };
    const span = rows.length
      ? `${count(start + 1)} to ${count(start + shown.length)} of ${rows.length.toLocaleString("en")}`
      : "No examples";
    refill(this.#bar, [
      el("span", { id: "row-count" }, span),
      turn("Previous", -1, !start),
      turn("Next", 1, start + PER_PAGE >= rows.length),
      button("Download CSV", save),
    ]);
    const isUnclear = (/** @type {Column} */ one) =>
      !one.texts && !numberTest(one, this.filters.get(one.name)?.trim() || "0");
    for (const { name } of columns.filter(isUnclear)) {
      this.#bar.append(
        el(
          "span",
          { className: "unclear" },
          `The filter of ${name} is not used. Write a number, or such as > 0.5 < 0.9.`,
        ),
      );
    }
    refill(this.#python, this.#pythonToPlot(shown));
  }

  /** @param {number} row */
  #line(row) {
    const cells = this.columns.map((column) =>
      el("td", { className: column.texts ? "" : "number" }, textOf(column, column.values[row])),
    );
    const { text, picture } = this.table.inputs[this.columns[0].values[row]] ?? {};
    const input = picture ? el("img", { src: picture, alt: "the input" }) : (text ?? el("small", {}, "not kept"));
    return el("tr", {}, ...cells, ...(this.hasInputs ? [el("td", { className: "preview" }, input)] : []));
  }

  /** @param {number[]} shown */
  #pythonToPlot(shown) {
    const indices = this.columns[0].values;
    const rows = shown.filter((row) => indices[row] >= 0).slice(0, IN_PYTHON);
    if (!rows.length)
      return shown.length
        ? [
            note(
              "The dataset indices of these examples are not known, so they cannot be shown. An unshuffled loader gives them.",
            ),
          ]
        : [];
    const outcome = this.columns.filter(({ name }) => name === "label" || name === "predicted");
    const titles = outcome.length
      ? [rows.map((row) => outcome.map((column) => textOf(column, column.values[row])).join(", predicted "))]
      : [];
    const code = filledIn(this.scene.outline.python.plot_examples, [rows.map((row) => indices[row]), ...titles]);
    const why = this.hasInputs
      ? "Only some inputs were kept."
      : "No inputs are in the logs; Options(example_inputs=True) puts some here.";
    return [note(`${why} This shows the first ${rows.length} of this page:`), pythonBox(code)];
  }
}
