// The window around the page: TensorBoard's, a notebook's, or the page's own.

/** @typedef {import("./types.js").State} State */

export const stored = document.getElementById("stored");
const host = stored ? window : window.parent;
// TensorBoard leaves the hash's keys under this prefix to the plugin.
const PREFIX = stored ? "" : "p.neurogram.";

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

/** @returns {State} */
export function readState() {
  const hash = new URLSearchParams(host.location.hash.slice(1));
  const keys = ["run", "layer", "grouping", "view", "step", "page", "outcome", "against", "other", "group", "units"];
  return /** @type {State} */ (Object.fromEntries(keys.map((key) => [key, hash.get(PREFIX + key) ?? ""])));
}

let pending = 0;

/** @param {State} state */
export function writeState(state) {
  clearTimeout(pending); // Browsers limit how often the URL may change.
  pending = setTimeout(() => {
    const parts = host.location.hash.slice(1).split("&");
    const isShown = stored ? location.protocol !== "about:" : ["", "neurogram"].includes(parts[0]);
    if (!isShown) return;
    const theirs = stored ? [] : ["neurogram", ...parts.slice(1).filter((part) => !part.startsWith(PREFIX))];
    const ours = Object.entries(state).filter(([, value]) => value);
    const hash = [...theirs, ...ours.map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`)].join("&");
    host.history.replaceState(host.history.state, "", `#${hash}`);
  }, 150);
}
