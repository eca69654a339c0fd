import { SERIES } from "./colours.js";
import { el, themed } from "./dom.js";
import uPlot from "./vendor/uPlot.esm.js";

/** @type {Map<string, uPlot>} */ const live = new Map();

/**
 * A line chart. It takes the place of the last one with the same `across`, whose listeners it releases.
 * @param {string} across what the x axis is
 * @param {number[]} xs
 * @param {[string, (number | null)[]][]} lines each one's name and values
 * @param {[number, number]} size
 */
export function chart(across, xs, lines, [width, height]) {
  const holder = el("div", { className: "chart" });
  const axis = { stroke: themed("ink"), grid: { stroke: themed("line"), width: 1 }, ticks: { show: false } };
  const series = lines.map(([label], at) => ({ label, stroke: SERIES[at % SERIES.length], width: 2, spanGaps: true }));
  const options = {
    width,
    height,
    scales: { x: { time: false } },
    axes: [{ ...axis, label: across }, axis],
    series: [{ label: across }, ...series],
  };
  live.get(across)?.destroy();
  live.set(across, new uPlot(options, [xs, ...lines.map(([, values]) => values)], holder));
  return holder;
}
