import { el, pen, themed } from "./dom.js";

/**
 * Download what a view shows as a PNG: its backgrounds, frames, canvases and text, where they stand.
 * @param {HTMLElement} view
 * @param {string} name
 */
export function saveAsPng(view, name) {
  const [origin, scale] = [view.getBoundingClientRect(), 2];
  const picture = el("canvas", { width: scale * view.scrollWidth, height: scale * view.scrollHeight });
  const context = pen(picture);
  context.fillStyle = themed("paper");
  context.fillRect(0, 0, picture.width, picture.height);
  context.scale(scale, scale);
  context.translate(view.scrollLeft - origin.x, view.scrollTop - origin.y);
  for (const element of view.querySelectorAll("*:not(.row, .row *, .marker, .u-cursor-pt)")) {
    const [{ x, y, width, height }, style] = [element.getBoundingClientRect(), getComputedStyle(element)];
    context.globalAlpha = Number(style.opacity);
    context.fillStyle = style.backgroundColor;
    context.fillRect(x, y, width, height);
    context.strokeStyle = style.borderTopColor;
    context.lineWidth = Number.parseFloat(style.borderTopWidth);
    if (style.borderTopStyle !== "none") context.strokeRect(x + 1, y + 1, width - 2, height - 2);
    if (element instanceof HTMLCanvasElement) context.drawImage(element, x, y, width, height);
    for (const node of element.childNodes) if (node instanceof Text) write(context, node, style);
  }
  el("a", { href: picture.toDataURL("image/png"), download: `${name.replace(/[^\w.-]+/g, "_")}.png` }).click();
}

/** Word by word, since the browser has broken the lines. @param {CanvasRenderingContext2D} context @param {Text} node @param {CSSStyleDeclaration} style */
function write(context, node, style) {
  const range = document.createRange();
  context.font = `${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
  context.fillStyle = style.color;
  context.textBaseline = "middle";
  for (const word of node.data.matchAll(/\S+/g)) {
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    const { x, y, height } = range.getBoundingClientRect();
    context.fillText(word[0], x, y + height / 2);
  }
}
