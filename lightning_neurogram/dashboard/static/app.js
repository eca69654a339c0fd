// Holds the state, fetches what it needs, and has the chosen view drawn.

import { button, choice, el, note, refill } from "./dom.js";
import { readState, writeState } from "./host.js";
import { selectionPanel, unitPanel } from "./inspector.js";
import { Maps } from "./maps.js";
import { saveAsPng } from "./save.js";
import { ask, Source } from "./source.js";
import { Timeline } from "./timeline.js";
import { unitsFromText, unitsToText } from "./units.js";
import { compare } from "./views/compare.js";
import { entropy, pruning } from "./views/entropy.js";
import { findings } from "./views/findings.js";
import { gallery } from "./views/gallery.js";
import { confidence, confusion } from "./views/matrices.js";
import { similarity } from "./views/similarity.js";

/** @typedef {import("./types.js").State} State */

/** @type {Record<string, import("./types.js").View>} */
const VIEWS = { maps: gallery, confidence, confusion, similarity, entropy, pruning, findings, compare };
const NO_RUNS =
  "There is no Neurogram run in this log folder yet. Train with Trainer(callbacks=[Neurogram()]), or try `neurogram demo`. Snapshots appear here by themselves.";

export class App {
  state = readState();
  source = new Source();
  /** @type {{runs: string[], problems: string[]}} */ catalogue = { runs: [], problems: [] };
  /** @type {import("./types.js").Scene | null} */ scene = null;
  /** @type {string[]} */ #series = [];
  #pointed = -1;
  #turn = 0;
  #revision = { text: "", history: "" };
  #controlsShown = "";
  #drawn = Promise.resolve();

  controls = el("nav");
  view = el("section", { id: "view" });
  selection = el("div", { id: "selection" });
  unit = el("div", { id: "unit", ariaLive: "polite" });
  timeline = new Timeline((step) => this.change({ step }));
  maps = new Maps(
    (unit) => this.#point(unit),
    (units) => this.change({ units: unitsToText(units) }),
  );
  elements = [
    el("header", {}, this.controls, this.timeline.element),
    el("main", {}, this.view, el("aside", {}, this.selection, this.unit)),
  ];

  /** @param {Partial<State>} changes */
  change(changes) {
    const otherUnits = /** @type {const} */ (["run", "layer"]).some(
      (key) => (changes[key] ?? this.state[key]) !== this.state[key],
    );
    if (otherUnits) this.#pointed = -1;
    Object.assign(this.state, otherUnits ? { units: "" } : {}, changes);
    return this.draw();
  }

  /** Draws run one after another, and one that a newer has overtaken is skipped. */
  draw() {
    const turn = ++this.#turn;
    this.#drawn = this.#drawn
      .then(() => (turn === this.#turn ? this.#draw(turn) : undefined))
      .catch((error) => this.#say(error.message));
    return this.#drawn;
  }

  /** Look for new runs and snapshots, and draw again if there are any. */
  async refresh() {
    this.catalogue = await ask("runs");
    const run = this.#run();
    const revision = run ? await ask("revision", { run }) : null;
    const [text, history] = [JSON.stringify([this.catalogue, revision]), revision?.history ?? ""];
    if (text === this.#revision.text && this.scene) return;
    this.source.forget(history !== this.#revision.history);
    this.#revision = { text, history };
    await this.draw();
  }

  #run() {
    const { runs } = this.catalogue;
    return runs.includes(this.state.run)
      ? this.state.run
      : (runs.findLast((run) => /(^|\/)fit$/.test(run)) ?? runs.at(-1) ?? "");
  }

  /** @param {number} turn */
  async #draw(turn) {
    const { state, source } = this;
    if (!this.#run()) return this.#say(NO_RUNS);
    state.run = this.#run();
    const overview = await source.overview(state.run).catch((error) => {
      this.#showControls([], []); // The list of runs is the way out of one that cannot be read.
      throw error;
    });
    if (!overview.layers.includes(state.layer)) state.layer = overview.layers.at(-1) ?? "";
    if (!overview.groupings.includes(state.grouping)) state.grouping = overview.groupings[0];
    if (!Object.hasOwn(VIEWS, state.view)) state.view = "maps";
    this.#showControls(overview.layers, overview.groupings);
    writeState(state);
    const [view, { steps }] = [VIEWS[state.view], overview];
    const grouping = view.grouping ?? state.grouping;
    if (!overview.groupings.includes(grouping)) {
      return this.#say(
        `This run has no "${grouping}" groups. They need labels, and Neurogram(groups=["label", "${grouping}"]).`,
      );
    }
    const step = state.step
      ? (steps.findLast((step) => step <= Number(state.step)) ?? steps[0])
      : steps[steps.length - 1];
    const { run, layer } = state;
    const [geometry, frame] = await Promise.all([
      source.geometry(run, layer, grouping),
      source.frame(run, layer, grouping, step),
    ]);
    if (turn === this.#turn) this.timeline.show(steps, step, frame);
    if (frame?.entropy.length !== geometry.mesh.count || frame.counts.length !== geometry.names.length) {
      return this.#say("At this step the run had other layers or groups.");
    }
    const units = unitsFromText(state.units, geometry.mesh.count);
    const scene = {
      state: { ...state, run, layer },
      runs: this.catalogue.runs,
      overview,
      geometry,
      frame,
      source,
      maps: this.maps,
      change: this.change.bind(this),
    };
    this.maps.begin(units);
    const title = el("h1", {}, `${layer}, step ${frame.step}`);
    refill(this.view, [...this.catalogue.problems.map(note), title, ...(await view.draw(scene))]);
    refill(this.selection, selectionPanel(scene, units));
    [this.scene, this.#series] = [scene, [run, layer, grouping]];
    this.#point(this.#pointed);
    this.#prefetch(turn, scene, steps.indexOf(step)).catch(() => {}); // A step that fails says so when it is asked for.
  }

  /** The other steps, nearest first, for the slider and for the units' histories. @param {number} turn @param {import("./types.js").Scene} scene @param {number} here */
  async #prefetch(turn, { overview, frame }, here) {
    const [run, layer, grouping] = this.#series;
    const places = [...overview.steps.keys()].sort((one, other) => Math.abs(one - here) - Math.abs(other - here));
    const missing = places
      .slice(0, this.source.roomFor(frame))
      .filter((at) => this.source.cached(this.#series, overview.steps[at]) === undefined);
    for (const place of missing) {
      if (turn !== this.#turn) return;
      await this.source.frame(run, layer, grouping, overview.steps[place]);
    }
    if (missing.length && turn === this.#turn) this.#point(this.#pointed);
  }

  /** @param {number} unit */
  #point(unit) {
    this.#pointed = unit;
    if (this.scene) refill(this.unit, unitPanel(this.scene, unit, this.#series));
  }

  /** Only when they change, so that an open list stays open while snapshots arrive. @param {string[]} layers @param {string[]} groupings */
  #showControls(layers, groupings) {
    const { run, layer, grouping, view } = this.state;
    const shown = JSON.stringify([this.catalogue.runs, layers, groupings, run, layer, grouping, view]);
    if (shown === this.#controlsShown) return;
    this.#controlsShown = shown;
    // Without confidence groups the model has no class predictions, and so no matrices.
    const applying = Object.entries(VIEWS).filter(
      ([, { grouping }]) => !grouping || groupings.includes(grouping) || groupings.includes("confidence"),
    );
    const tabs = applying.map(([name, { title }]) =>
      Object.assign(
        button(title, () => this.change({ view: name })),
        { ariaPressed: String(name === view) },
      ),
    );
    const lists = [
      choice("run", this.catalogue.runs, run, (run) => this.change({ run })),
      choice("layer", layers, layer, (layer) => this.change({ layer })),
      choice("grouping", groupings, grouping, (grouping) => this.change({ grouping, page: "" })),
      button("Save PNG", () => saveAsPng(this.view, `${view}-${layer}-step${this.scene?.frame.step}`)),
    ];
    refill(this.controls, [el("p", { className: "row" }, ...lists), el("p", { className: "row tabs" }, ...tabs)]);
  }

  /** @param {string} message */
  #say(message) {
    this.scene = null;
    refill(this.view, [...this.catalogue.problems.map(note), el("p", { role: "status" }, message)]);
    for (const panel of [this.selection, this.unit]) panel.replaceChildren();
  }
}
