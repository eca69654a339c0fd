// TensorBoard, and the report, call `render`.

import { App } from "./app.js";
import { el } from "./dom.js";
import { followTheme, stored } from "./host.js";

const POLL_MS = 2000;

export async function render() {
  for (const sheet of stored ? [] : ["vendor/uPlot.min.css", "style.css"]) {
    const link = el("link", { rel: "stylesheet", href: new URL(sheet, import.meta.url).href });
    await new Promise((resolve) => document.head.append(Object.assign(link, { onload: resolve, onerror: resolve })));
  }
  const app = new App();
  document.body.append(...app.elements);
  followTheme(() => app.scene && app.draw());
  do {
    // A server that is away for a moment leaves the last picture standing.
    if (!document.hidden || !app.scene) await app.refresh().catch(() => (app.scene ? undefined : app.draw()));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  } while (!stored);
}
