// Elements are made here, and only from text, so that no name from a user ever becomes markup.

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

/** @param {string} text @param {() => void} onclick */
export const button = (text, onclick) => el("button", { id: `press-${text}`, onclick }, text);

/** @param {string} text */
export const note = (text) => el("p", { className: "note" }, text);

/** @param {number} value */
export const short = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(3))) : "none");

/** @param {number} share */
export const percent = (share) => `${short(100 * share)}%`;

/**
 * Replace what a container shows, and keep the keyboard where it was.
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

/** @param {string} name a colour of the style sheet */
export const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
