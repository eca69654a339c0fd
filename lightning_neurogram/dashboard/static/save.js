// Saves a view as a PNG, by painting its elements on a canvas.

import { download, el, pen, themed } from "./dom.js";

const LEFT_OUT = ".row, .marker, .u-cursor-pt, .beside, .filters, .to-examples";
const LARGEST_SIDE = 16_000; // Browsers refuse a larger canvas.

/**
 * Download what a view shows as a PNG: its backgrounds, frames, pictures and text, where they stand.
 * @param {HTMLElement} view
 * @param {string} name
 */
export function saveAsPng(view, name) {
  const { scrollLeft, scrollTop, scrollWidth, scrollHeight } = view;
  view.scrollTo(0, 0); // Puts sticky headers in their normal places.
  const [origin, scale] = [
    view.getBoundingClientRect(),
    Math.min(2, LARGEST_SIDE / Math.max(scrollWidth, scrollHeight)),
  ];
  const picture = el("canvas", { width: scale * scrollWidth, height: scale * scrollHeight });
  const context = pen(picture);
  context.fillStyle = themed("paper");
  context.fillRect(0, 0, picture.width, picture.height);
  context.scale(scale, scale);
  context.translate(-origin.x, -origin.y);
  for (const element of view.children) draw(context, element);
  view.scrollTo(scrollLeft, scrollTop);
  download(picture.toDataURL("image/png"), `${name.replace("step ", "step")}.png`);
}

/** @param {CanvasRenderingContext2D} context @param {Element} element */
function draw(context, element) {
  if (element.matches(LEFT_OUT) || !element.checkVisibility()) return;
  const [{ x, y, width, height }, style] = [element.getBoundingClientRect(), getComputedStyle(element)];
  context.save();
  context.fillStyle = style.backgroundColor;
  context.fillRect(x, y, width, height);
  const line = Number.parseFloat(style.borderTopWidth);
  [context.strokeStyle, context.lineWidth] = [style.borderTopColor, line];
  if (line) context.strokeRect(x + line / 2, y + line / 2, width - line, height - line);
  context.imageSmoothingEnabled = style.imageRendering !== "pixelated";
  if (element instanceof HTMLCanvasElement || element instanceof HTMLImageElement)
    context.drawImage(element, x, y, width, height);
  if (style.overflowX !== "visible") {
    context.beginPath();
    context.rect(x, y, width, height);
    context.clip();
  }
  for (const node of element.childNodes) {
    if (node instanceof Text) write(context, node, style);
    else if (node instanceof Element) draw(context, node);
  }
  context.restore();
}

/** Paints text letter by letter, which keeps the browser's line breaks. @param {CanvasRenderingContext2D} context @param {Text} node @param {CSSStyleDeclaration} style */
function write(context, node, style) {
  const range = document.createRange();
  context.font = `${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
  [context.fillStyle, context.textBaseline, context.textAlign] = [style.color, "middle", "center"];
  for (const { segment, index } of new Intl.Segmenter().segment(node.data)) {
    range.setStart(node, index);
    range.setEnd(node, index + segment.length);
    const { x, y, width, height } = range.getBoundingClientRect();
    context.save();
    context.translate(x + width / 2, y + height / 2);
    context.rotate(style.writingMode === "horizontal-tb" ? 0 : Math.PI / 2);
    context.fillText(segment, 0, 0);
    context.restore();
  }
}
