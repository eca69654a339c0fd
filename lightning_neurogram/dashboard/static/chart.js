// Line charts, drawn with uPlot.

import { el, themed } from "./dom.js";
import { rules } from "./rules.js";
import uPlot from "./vendor/uPlot.esm.js";

/** @type {Map<string, uPlot>} */ const live = new Map();

/**
 * Makes a line chart. The previous chart of the same name is destroyed, to release its listeners.
 * @param {string} name
 * @param {string} across what the x axis is
 * @param {number[]} xs
 * @param {[string, (number | null)[]][]} lines each one's name and values
 * @param {[number, number]} size
 */
export function chart(name, across, xs, lines, [width, height]) {
  const holder = el("div", { className: "chart" });
  const axis = { stroke: themed("ink"), grid: { stroke: themed("line"), width: 1 }, ticks: { show: false } };
  const colours = rules.lines[Math.min(lines.length, rules.lines.length - 1)];
  const series = lines.map(([label], at) => ({
    label,
    stroke: colours[at % colours.length],
    width: 2,
    spanGaps: true,
  }));
  const options = {
    width,
    height,
    scales: { x: { time: false } },
    axes: [{ ...axis, label: across, labelSize: 16, size: 30 }, axis],
    series: [{ label: across }, ...series],
  };
  live.get(name)?.destroy();
  live.set(name, new uPlot(options, [xs, ...lines.map(([, values]) => values)], holder));
  return holder;
}
