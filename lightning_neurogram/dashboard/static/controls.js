// The lists and buttons at the top. They are rebuilt only when they change, so that an open list stays open.

import { button, choice, el, refill } from "./dom.js";
import { VIEWS } from "./views/index.js";

/** @typedef {import("./types.js").State} State */

export class Controls {
  #runs = el("span");
  #lists = el("span", { className: "row" });
  #tabs = el("p", { className: "row tabs" });

  /** @param {(changes: Partial<State>) => void} change @param {() => void} save */
  constructor(change, save) {
    this.change = change;
    const first = el("p", { className: "row" }, this.#runs, this.#lists, button("Save PNG", save));
    this.element = el("nav", {}, first, this.#tabs);
  }

  /** @param {string[]} runs @param {string} run */
  showRuns(runs, run) {
    /** @type {[string, string][]} */
    const missing = run && !runs.includes(run) ? [[run, `${run} (not found)`]] : [];
    whenChanged(this.#runs, [runs, run], () => [
      choice("run", [...runs, ...missing], run, (run) => this.change({ run })),
    ]);
  }

  /** @param {State} state @param {import("./types.js").Outline} outline @param {import("./types.js").View} shown */
  show(state, outline, shown) {
    const { layers, groupings } = outline;
    whenChanged(this.#lists, [layers, groupings, state.layer, state.grouping, state.view], () =>
      /** @type {const} */ (["layer", "grouping"]).map((key) => {
        // If the view does not use this list, a choice in it switches to the maps.
        const view = shown.uses.includes(key) ? state.view : "maps";
        const list = choice(key, key === "layer" ? layers : groupings, state[key], (value) =>
          this.change({ [key]: value, view }),
        );
        list.classList.toggle("unused", view !== state.view);
        return list;
      }),
    );
    const applying = Object.entries(VIEWS).filter(
      ([name, view]) => name === state.view || (view.applies?.(outline) ?? true),
    );
    const isMatrix = ["confidence", "confusion"].includes(state.grouping); // Those have buttons of their own.
    whenChanged(this.#tabs, [applying.map(([name]) => name), state.view, isMatrix, groupings], () =>
      applying.map(([view, { title }]) =>
        Object.assign(
          button(title, () =>
            this.change({
              view,
              finding: "",
              rows: "",
              ...(isMatrix && view === "maps" ? { grouping: groupings[0] } : {}),
            }),
          ),
          { ariaPressed: String(view === state.view) },
        ),
      ),
    );
  }
}

/** @param {HTMLElement} container @param {unknown} content @param {() => Node[]} build */
function whenChanged(container, content, build) {
  const text = JSON.stringify(content);
  if (container.dataset.shown !== text) refill(container, build());
  container.dataset.shown = text;
}
