// Where the numbers come from: the plugin's routes, or the answers that a report carries.

import { stored } from "./host.js";
import { Mesh } from "./mesh.js";

/** @typedef {import("./types.js").Frame} Frame */

const MOST_CACHED_BYTES = 400e6;
const answers = stored && JSON.parse(stored.textContent ?? "");

/** @param {string} route @param {Record<string, string>} query @returns {Promise<any>} */
export async function ask(route, query = {}) {
  if (answers) return answers[[route, ...Object.values(query)].join("\n")] ?? null;
  const response = await fetch(new URL(`../${route}?${new URLSearchParams(query)}`, import.meta.url));
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @param {string} packed */
function floats(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Float32Array(bytes.buffer);
}

export class Source {
  /** @type {Map<string, Promise<any>>} */ #asked = new Map();
  /** @type {Map<string, Frame | null>} */ #frames = new Map();
  #bytes = 0;

  /** @param {string} run @returns {Promise<import("./types.js").Overview>} */
  overview(run) {
    return this.#once(["overview", run], () => ask("overview", { run }));
  }

  /**
   * @param {string} run @param {string} layer @param {string} grouping @param {string} [like] a run to match
   * @returns {Promise<import("./types.js").Geometry>}
   */
  geometry(run, layer, grouping, like) {
    return this.#once(["geometry", run, layer, grouping, like ?? ""], async () => {
      const answer = await ask("geometry", { run, layer, grouping, ...(like ? { like } : {}) });
      /** @type {string[][]} */ const axes = answer.axes;
      const names = axes.reduce((heads, axis) => heads.flatMap((head) => axis.map((name) => `${head}, ${name}`)));
      return { ...answer, names, mesh: new Mesh(floats(answer.points), answer.triangles) };
    });
  }

  /** @param {string} run @param {string} layer @param {string} grouping @param {number} step */
  async frame(run, layer, grouping, step) {
    const key = [run, layer, grouping, step].join("\n");
    if (!this.#frames.has(key)) {
      const answer = await ask("frame", { run, layer, grouping, step: String(step) });
      this.#keep(key, answer && unpacked(answer));
    }
    return this.#frames.get(key) ?? null;
  }

  /** A frame that has already arrived. @param {string[]} series its run, layer and grouping @param {number} step */
  cached(series, step) {
    return this.#frames.get([...series, step].join("\n"));
  }

  /** How many frames like this one the cache holds comfortably. @param {Frame} frame */
  roomFor(frame) {
    return Math.floor(MOST_CACHED_BYTES / 2 / sizeOf(frame));
  }

  /** @param {boolean} framesToo whether the history itself was replaced */
  forget(framesToo) {
    this.#asked.clear();
    if (framesToo) {
      this.#frames.clear();
      this.#bytes = 0;
    }
  }

  /** @param {string[]} parts @param {() => Promise<any>} load */
  #once(parts, load) {
    const key = parts.join("\n");
    const answer = this.#asked.get(key) ?? load();
    this.#asked.set(key, answer);
    answer.catch(() => this.#asked.delete(key));
    return answer;
  }

  /** @param {string} key @param {Frame | null} frame */
  #keep(key, frame) {
    this.#bytes += sizeOf(frame) - sizeOf(this.#frames.get(key));
    this.#frames.set(key, frame);
    for (const [oldest, dropped] of this.#frames) {
      if (this.#bytes <= MOST_CACHED_BYTES || oldest === key) break;
      this.#frames.delete(oldest);
      this.#bytes -= sizeOf(dropped);
    }
  }
}

/** @param {any} answer @returns {Frame} */
function unpacked(answer) {
  const [rows, entropy] = [floats(answer.values), floats(answer.entropy)];
  let filled = 0;
  const next = () => rows.subarray(filled * entropy.length, ++filled * entropy.length);
  return { ...answer, entropy, values: answer.counts.map((/** @type {number} */ count) => (count ? next() : null)) };
}

/** @param {Frame | null | undefined} frame */
function sizeOf(frame) {
  return frame ? frame.entropy.byteLength * (1 + frame.counts.filter(Boolean).length) : 0;
}
