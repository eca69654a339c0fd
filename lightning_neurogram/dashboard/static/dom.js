// Helpers that make elements and format numbers. Text is never parsed as HTML, so a user's names cannot become markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * A labelled drop-down list.
 * @param {string} label
 * @param {(string | [string, string])[]} options values, or pairs of a value and its text
 * @param {string} value
 * @param {(value: string) => void} onChange
 */
export function choice(label, options, value, onChange) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  const select = el("select", { id: `choose-${label}`, ariaLabel: label });
  select.append(...pairs.map(([value, text]) => el("option", { value }, text)));
  select.value = value;
  select.onchange = () => onChange(select.value);
  return el("label", {}, el("span", {}, label), select);
}

/** @param {string} text @param {() => void} onclick @param {string} [which] makes its id unique among buttons with that text */
export const button = (text, onclick, which = "") => el("button", { id: `press-${text}${which}`, onclick }, text);

/** A button that looks like text. @param {string} name what it leads to @param {() => void} onclick @param {(Node | string)[]} children */
export const link = (name, onclick, ...children) =>
  el("button", { id: `go-${name}`, className: "link", ariaLabel: name, title: name, onclick }, ...children);

/** @param {string} text */
export const note = (text) => el("p", { className: "note" }, text);

/** Formats with that many significant digits. Large numbers, such as prices or years, keep all of theirs. @param {number} value */
export function short(value, digits = 3) {
  if (!Number.isFinite(value)) return "none";
  if (Math.abs(value) >= 1e9) return value.toExponential(digits - 1);
  return String(Math.abs(value) >= 10 ** (digits - 1) ? Math.round(value) : Number(value.toPrecision(digits)));
}

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @param {number} number */
export const count = (number) => number.toLocaleString("en", number < 1e5 ? {} : { notation: "compact" });

/** @param {string} url @param {string} name */
export const download = (url, name) => el("a", { href: url, download: name.replace(/[^\w.-]+/g, "_") }).click();

let isPressed = false;
addEventListener("pointerdown", (event) => (isPressed = event.button === 0), true);
for (const event of ["pointerup", "pointercancel", "pointermove", "change"]) {
  addEventListener(event, (seen) => (isPressed &&= seen instanceof PointerEvent && seen.buttons === 1), true);
}

/** Whether the user is in the middle of a click, a drag or a choice. */
export const isBusy = () =>
  isPressed || (CSS.supports("selector(:open)") && document.querySelector("select:open") !== null);

export async function whenIdle() {
  while (isBusy()) await new Promise((resolve) => setTimeout(resolve, 100));
}

/**
 * Replace what a container shows, and keep the focus on the element with the same id.
 * @param {HTMLElement} container
 * @param {Node[]} children
 */
export function refill(container, children) {
  const focused = container.contains(document.activeElement) ? document.activeElement?.id : "";
  container.replaceChildren(...children);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @param {HTMLCanvasElement} canvas */
export const pen = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** @type {Map<string, string>} */ const colours = new Map();

/** @param {string} name a colour of the style sheet */
export function themed(name) {
  const key = `${document.body.className} ${name}`;
  if (!colours.has(key)) colours.set(key, getComputedStyle(document.body).getPropertyValue(`--${name}`));
  return colours.get(key) ?? "";
}
