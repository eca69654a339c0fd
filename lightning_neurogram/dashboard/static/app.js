// Holds the page's state, and draws the chosen view whenever the user changes the state or the run gains a snapshot.

import { Controls } from "./controls.js";
import { button, el, isBusy, note, refill, whenIdle } from "./dom.js";
import { evidenceBanner, findingOf } from "./evidence.js";
import { readState, writeState } from "./host.js";
import { Inspector } from "./inspector.js";
import { saveAsPng } from "./save.js";
import { ask, Source, Unreachable } from "./source.js";
import { Timeline } from "./timeline.js";
import { VIEWS } from "./views/index.js";

/** @typedef {import("./types.js").State} State */
/** @typedef {keyof State} Key */

const NO_RUNS =
  "There is no Neurogram run in this log folder yet. Train with Trainer(callbacks=[Neurogram()]), or try `neurogram demo`. Snapshots appear here by themselves.";
/**
 * For each key, the keys that are cleared when it changes. A change of any key here also adds to the browser's history.
 * @type {Partial<Record<Key, Key[]>>}
 */
const CLEARED_BY = {
  run: ["step", "page", "other", "group", "units", "unit", "clicked", "finding", "rows", "sort", "filter"],
  view: ["finding", "rows", "sort", "filter"],
  layer: ["units", "unit", "clicked"],
  grouping: ["page", "group", "other", "rows"],
  finding: [],
  rows: ["sort", "filter"],
};

export class App {
  state = readState();
  source = new Source();
  hasDrawn = false;
  /** @type {import("./types.js").Catalogue} */ #catalogue = { runs: [], newest: "", problems: [] };
  #drawNumber = 0;
  #drawn = Promise.resolve();
  /** @type {number | undefined} */ #step;
  #fileName = "";
  #isNewEntry = false;
  #hasFailed = false;
  #isUnreachable = false;
  #hasNewerTable = false;

  view = el("section", { id: "view" });
  notices = el("div", { id: "notices", role: "status" });
  controls = new Controls(
    (changes) => this.change(changes),
    () => saveAsPng(this.view, this.#fileName),
  );
  timeline = new Timeline((step) => this.change({ step }));
  inspector = new Inspector((changes) => this.change(changes));
  elements = [
    el("header", {}, this.controls.element, this.timeline.element, this.notices),
    el("main", {}, this.view, this.inspector.element),
  ];

  /** @param {Partial<State>} changes */
  change(changes) {
    for (const [key, outdated] of /** @type {[Key, Key[]][]} */ (Object.entries(CLEARED_BY))) {
      if ((changes[key] ?? this.state[key]) === this.state[key]) continue;
      this.#isNewEntry = true;
      for (const other of outdated) changes[other] ??= "";
    }
    if (changes.step === "" && this.state.step) this.source.renew();
    Object.assign(this.state, changes);
    return this.draw();
  }

  /** @param {State} state from the URL */
  goTo(state) {
    this.state = state;
    return this.draw();
  }

  /** Queues a draw, which is skipped if a newer one is queued before it starts. @param {boolean} [isAutomatic] */
  draw(isAutomatic = false) {
    const drawNumber = ++this.#drawNumber;
    this.#drawn = this.#drawn
      .then(() => (drawNumber === this.#drawNumber ? this.#draw(drawNumber, isAutomatic) : undefined))
      .catch((error) => this.#showError(error))
      .finally(() => this.#showNotices());
    return this.#drawn;
  }

  /** Polls for new runs and snapshots. It keeps a step that the user chose, and does not interrupt a drag. */
  async refresh() {
    if (isBusy() && this.hasDrawn) return;
    try {
      const catalogue = await ask("runs");
      const [hasOtherRuns, wasUnreachable] = [
        JSON.stringify(catalogue) !== JSON.stringify(this.#catalogue),
        this.#isUnreachable,
      ];
      [this.#catalogue, this.#isUnreachable] = [catalogue, false];
      const isGone = !catalogue.runs.includes(this.state.run);
      const isStale = isGone ? hasOtherRuns : await this.#updateRuns();
      if (hasOtherRuns) this.controls.showRuns(catalogue.runs, this.state.run);
      if (isStale || !this.hasDrawn || (this.#hasFailed && (hasOtherRuns || wasUnreachable))) await this.draw(true);
    } catch (error) {
      this.#isUnreachable = error instanceof Unreachable;
      if (!this.#isUnreachable || !this.hasDrawn) this.#showError(/** @type {Error} */ (error));
    }
    this.#showNotices();
  }

  /** Fetches the revisions of the runs in use, and returns whether the view must be drawn again. */
  async #updateRuns() {
    const { state, source } = this;
    const view = VIEWS[state.view];
    let isStale = false;
    for (const run of [...source.used]) {
      const isOwn = run === state.run;
      const before = await source
        .update(run)
        .catch((error) => (isOwn || error instanceof Unreachable ? Promise.reject(error) : null));
      const now = await source.revision(run);
      if (before === null || !before || before.files === now.files) continue;
      const versionIn = (/** @type {typeof now} */ one) => one.versions[one.steps.indexOf(this.#step ?? -1)];
      const follows = !state.step || !view?.uses.includes("step");
      if (follows) source.renew();
      if (view?.ignoresNewSnapshots && !this.#hasFailed) this.#hasNewerTable ||= before.examples !== now.examples;
      else
        isStale ||=
          follows ||
          !isOwn ||
          this.#hasFailed ||
          before.history !== now.history ||
          versionIn(before) !== versionIn(now);
      if (isOwn && !isStale && this.#step !== undefined && !isBusy()) this.timeline.show(now.steps, this.#step);
    }
    return isStale;
  }

  /** @param {number} drawNumber @param {boolean} isAutomatic */
  async #draw(drawNumber, isAutomatic) {
    const { state, source } = this;
    const { runs, newest } = this.#catalogue;
    state.run ||= newest;
    this.controls.showRuns(runs, state.run);
    if (!state.run) throw new Error(NO_RUNS);
    if (!runs.includes(state.run))
      throw new Error(`Run not found: there is no run "${state.run}" under the log folder.`);
    source.used.clear();
    const { steps } = await source.revision(state.run);
    if (!steps.length) throw new Error("This run has no snapshot yet.");
    const step = steps.findLast((one) => !state.step || one <= Number(state.step)) ?? steps[0];
    const outline = await source.outline(state.run, step);
    if (!outline.layers.includes(state.layer)) state.layer = outline.layers.at(-1) ?? "";
    if (!outline.groupings.includes(state.grouping)) state.grouping = outline.groupings[0];
    if (!Object.hasOwn(VIEWS, state.view)) state.view = "overview";
    const [view, chosen] = [VIEWS[state.view], { ...state }];
    const isNewEntry = this.#isNewEntry;
    if (drawNumber === this.#drawNumber) {
      this.controls.show(chosen, outline, view);
      this.timeline.show(steps, step, {
        isUsed: view.uses.includes("step"),
        follows: outline.hasEnded ? null : !state.step,
      });
      writeState(chosen, step, isNewEntry);
      [this.#step, this.#isNewEntry] = [step, false];
    }
    /** @type {import("./types.js").Scene} */
    const scene = {
      state: chosen,
      step,
      steps,
      outline,
      source,
      finding: await findingOf(source, chosen, outline),
      maps: this.inspector.newMaps(chosen),
      layer: (grouping = chosen.grouping) => source.layer(chosen.run, chosen.layer, grouping, step),
      change: (changes) => this.change(changes),
      remember: (changes) => writeState(Object.assign(state, changes), step, false),
    };
    const drawn = await view.draw(scene);
    if (isAutomatic) await whenIdle();
    const when = drawn.step === null ? [] : [`step ${drawn.step}`];
    const heading = [
      el("h1", {}, [drawn.title, ...when].join(", ")),
      el("p", { className: "note", id: "details" }, [`Run ${chosen.run}`, ...drawn.details].join(" · ")),
    ];
    if (view.uses.includes("step") && drawn.step !== null && drawn.step !== step) {
      heading.push(note(`The snapshot at step ${step} does not have this, so the one at step ${drawn.step} is shown.`));
    }
    refill(this.view, [...heading, ...evidenceBanner(scene), ...drawn.nodes]);
    if (isNewEntry) this.view.scrollTo(0, 0);
    if (isNewEntry && scene.finding)
      this.view.querySelector(".marked")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.inspector.show(scene, drawn.layer);
    this.#fileName = [chosen.run, chosen.view, ...(drawn.layer ? [chosen.layer] : []), ...when].join("-");
    [this.hasDrawn, this.#hasFailed, this.#hasNewerTable] = [true, false, false];
    this.#prefetch(drawNumber, drawn, scene).catch(() => {}); // The error is shown if the user opens that step.
  }

  /** Loads the other steps, nearest first, for the slider and the units' charts. @param {number} drawNumber @param {import("./types.js").Drawn} drawn @param {import("./types.js").Scene} scene */
  async #prefetch(drawNumber, { layer, prefetch }, { steps, step }) {
    if (!prefetch) return;
    await new Promise((resolve) => setTimeout(resolve, 100)); // Leaves the server free while the slider is dragged.
    const known = () => layer?.history().frames.filter(Boolean).length;
    const [here, before] = [steps.indexOf(step), known()];
    const places = [...steps.keys()].sort((one, other) => Math.abs(one - here) - Math.abs(other - here));
    for (const place of places.slice(0, prefetch.most)) {
      if (drawNumber !== this.#drawNumber) return;
      await prefetch.load(steps[place]);
    }
    if (drawNumber === this.#drawNumber && known() !== before) this.inspector.showHistories();
    this.#showNotices();
  }

  #showNotices() {
    const damaged = [...(this.source.damaged.get(this.state.run) ?? [])].sort((one, other) => one - other);
    const lines = [
      ...(this.#isUnreachable ? [new Unreachable().message] : []),
      ...this.#catalogue.problems,
      ...(damaged.length ? [`Damaged, and passed over: the snapshot at step ${damaged.join(", ")}.`] : []),
      ...(this.#hasNewerTable ? ["The fit has stored a newer table."] : []),
    ];
    if (this.notices.dataset.shown === lines.join()) return;
    this.notices.dataset.shown = lines.join();
    refill(
      this.notices,
      lines.map((line) => el("p", {}, line, " ")),
    );
    if (this.#hasNewerTable) this.notices.lastElementChild?.append(button("Load it", () => this.draw()));
  }

  /** @param {Error} error */
  #showError(error) {
    this.#isUnreachable ||= error instanceof Unreachable;
    [this.hasDrawn, this.#hasFailed] = [true, true];
    const message = error instanceof Unreachable ? "This had not been loaded." : error.message;
    refill(this.view, [el("p", { role: "alert" }, message)]);
    this.inspector.hide();
    if (error.constructor !== Error && !(error instanceof Unreachable)) reportError(error); // A bug in this page.
  }
}
