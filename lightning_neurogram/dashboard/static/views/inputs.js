// The profiles of the model's input, as the images or spectrograms that they are.

import { around, legend, paint } from "../colours.js";
import { count, el, note, pen } from "../dom.js";
import { examplesLink, FAINT_MEANS, figure, mapOrBlank, paged } from "./parts.js";

/** @param {import("../types.js").Scene} scene @param {import("../types.js").InputProfiles} profiles @returns {Promise<import("../types.js").Drawn>} */
export async function inputProfiles(scene, { step, limit, caption, counts, pictures }) {
  const { run, grouping } = scene.state;
  const geometry = await scene.source.geometry(run, "input", grouping);
  const { groups, pager } = paged(scene, geometry);
  const size = groups.length > 24 ? 100 : 160;
  const figures = groups.map((group) => {
    const [name, picture] = [geometry.names[group], pictures[group]];
    if (!picture) return figure(mapOrBlank(scene, null, size), name);
    const canvas = Object.assign(painted(picture, limit), { className: "input", role: "img", ariaLabel: name });
    canvas.style.width = canvas.style.height = `${size}px`;
    return figure(canvas, name, `n=${count(counts[group])}`, examplesLink(scene, grouping, name));
  });
  const hasColours = pictures.some((one) => one?.shape[0] === 3);
  const key = hasColours
    ? note("Each colour channel minus the average. Grey is the average.")
    : legend(around(limit), "input minus the average");
  const nodes = [
    ...pager,
    key,
    note(`${caption} ${FAINT_MEANS} They are stored for one step only.`.trim()),
    el("div", { className: "gallery" }, ...figures),
  ];
  return { title: "input", details: [`by ${grouping}`], step, nodes };
}

/** @param {{shape: number[], values: Float32Array}} picture @param {number} limit */
function painted({ shape: [channels, height, width], values }, limit) {
  const canvas = el("canvas", { width, height });
  if (channels === 1) paint(canvas, values, around(limit));
  else {
    const byte = (/** @type {unknown} */ _, /** @type {number} */ at) =>
      at % 4 === 3 ? 255 : 127.5 * (1 + values[(at % 4) * width * height + (at >> 2)] / limit);
    pen(canvas).putImageData(new ImageData(Uint8ClampedArray.from({ length: 4 * width * height }, byte), width), 0, 0);
  }
  return canvas;
}
