// Keeps the state in the URL and follows the theme. In the tab these belong to TensorBoard's window around the page.

/** @typedef {import("./types.js").State} State */

// biome-ignore format: a list of words
export const KEYS = /** @type {const} */ ([
  "run", "view", "layer", "grouping", "step", "page", "outcome", "against", "other", "group", "units", "unit", "clicked",
  "finding", "rows", "sort", "filter",
]);

/** The element with a report's embedded answers; null in the TensorBoard tab. */
export const stored = document.getElementById("stored");
const host = stored ? window : window.parent;
// TensorBoard leaves the hash's keys under this prefix to the plugin.
const PREFIX = "p.neurogram.";
const WAIT_MS = 150; // Browsers limit how often the URL may change.

/** @param {() => void} onChange */
export function followTheme(onChange) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const dark = stored ? system.matches : host.document.body.classList.contains("dark-mode");
    if (dark !== document.body.classList.contains("dark")) {
      document.body.classList.toggle("dark", dark);
      onChange();
    }
  };
  system.addEventListener("change", apply);
  new MutationObserver(apply).observe(host.document.body, { attributeFilter: ["class"] });
  apply();
}

const parts = () => host.location.hash.slice(1).split("&");
const isShown = () => (stored ? location.protocol !== "about:" : ["", "neurogram"].includes(parts()[0]));
const ownPart = () =>
  parts()
    .filter((part) => stored || part.startsWith(PREFIX))
    .join("&");

/** Reads the state from the URL. A report also accepts the tab's keys, but ignores their run. @returns {State} */
export function readState() {
  const hash = new URLSearchParams(host.location.hash.slice(1));
  const read = (/** @type {string} */ key) => hash.get(PREFIX + key) ?? (stored && hash.get(key)) ?? "";
  const state = /** @type {State} */ (Object.fromEntries(KEYS.map((key) => [key, read(key)])));
  // The URL always has a step, so that it can be shared. Whether the page follows the fit is in the history entry.
  const follows = host.history.state?.neurogramFollows === ownPart();
  return { ...state, run: stored ? "" : state.run, step: follows ? "" : state.step };
}

let written = ownPart();
/** @type {{timer: number, write: () => void} | null} */ let pending = null;

/** Calls `onChange` on Back, on Forward and when a URL is pasted. @param {(state: State) => void} onChange */
export function followNavigation(onChange) {
  const listener = () => {
    if (!isShown() || ownPart() === written) return;
    clearTimeout(pending?.timer);
    [pending, written] = [null, ownPart()];
    onChange(readState());
  };
  for (const event of ["hashchange", "popstate"]) host.addEventListener(event, listener);
}

/** @param {State} state @param {number | undefined} step the step that is shown @param {boolean} isNewEntry add to the browser's history */
export function writeState(state, step, isNewEntry) {
  const entries = Object.entries({ ...state, step: String(step ?? state.step) }).filter(([, value]) => value);
  const ours = entries.map(([key, value]) => `${stored ? "" : PREFIX}${key}=${encodeURIComponent(value)}`).join("&");
  const write = (/** @type {"replaceState" | "pushState"} */ how = "replaceState") => {
    pending = null;
    if (!isShown()) return;
    const theirs = stored
      ? []
      : [
          "neurogram",
          ...parts()
            .slice(1)
            .filter((part) => !part.startsWith(PREFIX)),
        ];
    const url = new URL(host.location.href);
    url.hash = [...theirs, ours].join("&");
    written = url.hash.slice(1).split("&").slice(theirs.length).join("&");
    host.history[how]({ ...host.history.state, neurogramFollows: state.step ? null : written }, "", url);
  };
  clearTimeout(pending?.timer);
  if (isNewEntry) {
    pending?.write();
    write("pushState");
  } else pending = { timer: setTimeout(write, WAIT_MS), write };
}
