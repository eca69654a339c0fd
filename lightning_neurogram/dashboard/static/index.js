// The page's entry point: TensorBoard and the report both call `render`.

import { App } from "./app.js";
import { el } from "./dom.js";
import { followNavigation, followTheme, stored } from "./host.js";

const POLL_MS = 2000;
const STYLE_SHEETS = [
  "vendor/uPlot.min.css",
  "style.css",
  "views/maps.css",
  "views/overview.css",
  "views/examples.css",
  "views/pruning.css",
];

export async function render() {
  // A report has its styles inline.
  const sheets = (stored ? [] : STYLE_SHEETS).map((sheet) => {
    const link = el("link", { rel: "stylesheet", href: new URL(sheet, import.meta.url).href });
    return new Promise((resolve) => document.head.append(Object.assign(link, { onload: resolve, onerror: resolve })));
  });
  await Promise.all(sheets);
  const app = new App();
  document.body.append(...app.elements);
  followTheme(() => app.hasDrawn && app.draw());
  followNavigation((state) => app.goTo(state));
  do {
    if (!document.hidden || !app.hasDrawn) await app.refresh();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  } while (!stored);
}
