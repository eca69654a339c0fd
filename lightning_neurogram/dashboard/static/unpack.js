// Decodes the server's answers, in which arrays are base64, into the types of `types.d.ts`.

import { Mesh } from "./mesh.js";

/** @param {string} packed */
function buffer(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes.buffer;
}

const floats = (/** @type {string} */ packed) => new Float32Array(buffer(packed));
const integers = (/** @type {string} */ packed) => new Int32Array(buffer(packed));

/** @param {{bytes: string, unit: number}} packed */
function coarse({ bytes, unit }) {
  const values = new Float32Array(new Int8Array(buffer(bytes)));
  for (let at = 0; at < values.length; at++) values[at] *= unit;
  return values;
}

/** @param {string[][]} axes */
const productNames = (axes) =>
  axes.reduce((heads, axis) => heads.flatMap((head) => axis.map((name) => `${head}, ${name}`)));

/** @param {Record<string, any>} record @param {(value: any) => any} read */
const each = (record, read) => Object.fromEntries(Object.entries(record).map(([key, value]) => [key, read(value)]));

/** @param {any} answer @returns {import("./types.js").Geometry} */
export function geometry({ points, corners, owners, triangles, neighbours, ...rest }) {
  const mesh = new Mesh(floats(points), floats(corners), integers(owners), integers(triangles), integers(neighbours));
  return { ...rest, names: productNames(rest.axes), mesh };
}

/** @param {any} answer @returns {import("./types.js").Frame} */
export function frame(answer) {
  const [rows, entropy, noise, strengths] = [answer.values, answer.entropy, answer.noise, answer.strengths].map(floats);
  let filled = 0;
  const next = () => rows.subarray(filled * entropy.length, ++filled * entropy.length);
  const values = answer.counts.map((/** @type {number} */ count) => (count ? next() : null));
  return { ...answer, entropy, noise, strengths, values };
}

/** @param {any} answer @returns {import("./types.js").Health} */
export function health(answer) {
  return { ...answer, smallMaps: each(answer.smallMaps, (one) => ({ strengths: one.strengths, values: coarse(one) })) };
}

/** @param {any} answer @returns {import("./types.js").InputProfiles} */
export function inputProfiles(answer) {
  return {
    ...answer,
    pictures: answer.pictures.map((/** @type {any} */ one) => one && { shape: one.shape, values: coarse(one) }),
  };
}

/** @param {any} answer @returns {import("./types.js").Examples} */
export function examples(answer) {
  const columns = answer.columns.map((/** @type {any} */ one) => {
    const isOfClasses = answer.classNames.length > 0 && ["label", "predicted"].includes(one.name);
    const values = one.floats === undefined ? integers(one.integers) : floats(one.floats);
    return { name: one.name, values, isOfClasses, texts: isOfClasses ? answer.classNames : one.texts };
  });
  const members = each(answer.members, ({ axes, groups, rows, isWhole }) => ({
    names: productNames(axes),
    groups: integers(groups),
    rows: integers(rows),
    isWhole,
  }));
  return { ...answer, columns, members, placesByLoss: integers(answer.placesByLoss) };
}

/** Estimates the memory that a value takes, mostly in its arrays. @param {any} value @returns {number} */
export function bytesIn(value) {
  if (ArrayBuffer.isView(value)) return value.byteLength;
  return value && typeof value === "object" ? Object.values(value).reduce((sum, one) => sum + bytesIn(one), 0) : 8;
}
