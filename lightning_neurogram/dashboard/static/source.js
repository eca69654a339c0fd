// Fetches and caches the data: from the plugin's routes, or from the answers that are embedded in a report.

import { stored } from "./host.js";
import { rules } from "./rules.js";
import * as unpack from "./unpack.js";

/** @typedef {import("./types.js").Frame} Frame */
/** @typedef {import("./types.js").Revision} Revision */
/** @typedef {{promise: Promise<any>, value?: any, bytes: number}} Cached */

const MOST_CACHED_BYTES = 400e6;
const [index, ...answers] = stored?.textContent?.split("\n") ?? [];
const places = index && JSON.parse(index);

export class Unreachable extends Error {
  message = "TensorBoard cannot be reached, so this page is not live. It shows what it had loaded.";
}

/** @param {string} route @param {Record<string, string>} query @returns {Promise<any>} */
export async function ask(route, query = {}) {
  if (places) return JSON.parse(answers[places[[route, ...Object.values(query)].join("\n")]] ?? "null");
  const url = new URL(`../${route}?${new URLSearchParams(query)}`, import.meta.url);
  const response = await fetch(url).catch(() => null);
  // If the server is gone, a proxy may still answer, but not in JSON.
  const answer = await response?.json().catch(() => undefined);
  if (answer === undefined)
    throw response?.status === 500 ? new Error("TensorBoard failed; see its log.") : new Unreachable();
  if (!response?.ok) throw new Error(answer.error);
  return answer;
}

/** Caches one step's answers until that step's file changes, and answers about a whole run until `renew`. */
export class Source {
  /** @type {Map<string, Revision>} */ #revisions = new Map();
  /** @type {Map<string, Promise<any>>} */ #byRun = new Map();
  /** @type {Map<string, Cached>} */ #byStep = new Map();
  /** @type {{key: string, promise: Promise<any>} | null} */ #table = null;
  #bytes = 0;
  /** The runs that have been asked about since this was last cleared. @type {Set<string>} */ used = new Set();
  /** By run, the steps that could not be read. @type {Map<string, Set<number>>} */ damaged = new Map();

  /** Fetches a run's revision, and returns the previous one. @param {string} run */
  async update(run) {
    const before = this.#revisions.get(run);
    const now = await ask("revision", { run });
    this.#revisions.set(run, now);
    if (before && before.history !== now.history) this.renew();
    return before;
  }

  /** @param {string} run */
  async revision(run) {
    this.used.add(run);
    if (!this.#revisions.has(run)) await this.update(run);
    return /** @type {Revision} */ (this.#revisions.get(run));
  }

  /** Forgets the layouts, orders and colour limits, so that the newest are fetched. */
  renew() {
    this.#byRun.clear();
  }

  /** The run's outline, fetched again if it is older than that step. @param {string} run @param {number} step @returns {Promise<import("./types.js").Outline>} */
  async outline(run, step) {
    const load = () =>
      this.#ofRun("outline", { run }, (answer) => {
        Object.assign(rules, answer.rules);
        this.#noteDamage(run, answer.damaged);
        return answer;
      });
    const outline = await load();
    if (step <= outline.newest || this.damaged.get(run)?.has(step)) return outline;
    this.renew();
    return load();
  }

  /** @param {string} run @returns {Promise<import("./types.js").Trend | null>} */
  trend(run) {
    return this.#ofRun("trend", { run });
  }

  /** Not cached, since `measure_pruning` can add it to a run at any time. @param {string} run @returns {Promise<import("./types.js").Pruning>} */
  pruning(run) {
    return ask("pruning", { run });
  }

  /** @param {string} run @param {string} layer @returns {Promise<string[] | null>} */
  comparable(run, layer) {
    return this.#ofRun("comparable", { run, layer });
  }

  /** @param {string} run @param {string} grouping @returns {Promise<import("./types.js").InputProfiles | null>} */
  inputProfiles(run, grouping) {
    return this.#ofRun("inputs", { run, grouping }, unpack.inputProfiles);
  }

  /**
   * @param {string} run @param {string} layer @param {string} grouping @param {string} [like] a run to match
   * @returns {Promise<import("./types.js").Geometry>}
   */
  geometry(run, layer, grouping, like) {
    return this.#ofRun("geometry", { run, layer, grouping, ...(like ? { like } : {}) }, unpack.geometry);
  }

  /** @param {string} run @returns {Promise<import("./types.js").Examples | null>} */
  async examples(run) {
    const key = `${run}\n${(await this.revision(run)).examples}`;
    if (this.#table?.key !== key) {
      const promise = ask("examples", { run }).then((answer) => answer && unpack.examples(answer));
      this.#table = { key, promise };
      promise.catch(() => (this.#table = null));
    }
    return this.#table.promise;
  }

  /** @param {string} run @param {number[]} groups those of the small maps @param {number} step @returns {Promise<import("./types.js").Health | null>} */
  health(run, groups, step) {
    return this.#atStep("health", { run, groups: groups.join(" ") }, step, unpack.health);
  }

  /** @param {string} run @param {string} layer @param {number} step @returns {Promise<{training: Frame, heldOut: Frame, limit: number} | null>} */
  training(run, layer, step) {
    const both = (/** @type {any} */ found) => ({
      limit: found.limit,
      training: unpack.frame(found.training),
      heldOut: unpack.frame(found.heldOut),
    });
    return this.#atStep("training", { run, layer }, step, both);
  }

  /** @param {string} run @param {string} layer @param {string} grouping @param {number} step @returns {Promise<Frame | null>} */
  frame(run, layer, grouping, step) {
    return this.#atStep("frame", { run, layer, grouping }, step, unpack.frame);
  }

  /**
   * @param {string} run @param {string} name @param {string} grouping @param {number} step @param {string} [like]
   * @returns {Promise<import("./types.js").Layer>}
   */
  async layer(run, name, grouping, step, like) {
    const [geometry, frame] = await Promise.all([
      this.geometry(run, name, grouping, like),
      this.frame(run, name, grouping, step),
    ]);
    if (!frame)
      throw new Error(`Up to step ${step}, no snapshot of ${run} that can be read has this layer and grouping.`);
    const fits = (/** @type {Frame} */ one) =>
      one.entropy.length === geometry.mesh.count && one.counts.length === geometry.names.length;
    if (!fits(frame)) throw new Error(`At step ${frame.step} the run had other units or groups.`);
    const history = () => {
      const steps = this.#revisions.get(run)?.steps ?? [];
      const frames = steps.map((then, place) => {
        const found = this.#byStep.get(this.#key("frame", { run, layer: name, grouping }, then, place))?.value;
        return found?.step === then && fits(found) ? found : null;
      });
      return { steps, frames };
    };
    return { geometry, frame, history };
  }

  /** How many frames like this one the cache holds comfortably. @param {Frame} frame */
  roomFor(frame) {
    return Math.floor(MOST_CACHED_BYTES / 2 / unpack.bytesIn(frame));
  }

  /** @param {string} route @param {Record<string, string>} query @param {(answer: any) => any} [read] */
  #ofRun(route, query, read = (answer) => answer) {
    const key = [route, ...Object.values(query)].join("\n");
    const answer = this.#byRun.get(key) ?? ask(route, query).then((found) => found && read(found));
    this.#byRun.set(key, answer);
    answer.catch(() => this.#byRun.delete(key));
    return answer;
  }

  /** @param {string} route @param {Record<string, string>} query @param {number} step @param {number} [place] */
  #key(route, query, step, place) {
    const revision = this.#revisions.get(query.run);
    const version = revision?.versions[place ?? revision.steps.indexOf(step)];
    return [route, ...Object.values(query), step, revision?.history, version].join("\n");
  }

  /** @param {string} route @param {Record<string, string>} query @param {number} step @param {(found: any) => any} read */
  #atStep(route, query, step, read) {
    const key = this.#key(route, query, step);
    const known = this.#byStep.get(key);
    if (known) return known.promise;
    /** @type {Cached} */
    const cached = {
      bytes: 0,
      promise: ask(route, { ...query, step: String(step) }).then((answer) => {
        this.#noteDamage(query.run, answer?.damaged ?? []);
        cached.value = answer?.found ? read(answer.found) : null;
        this.#bytes += cached.bytes = unpack.bytesIn(cached.value);
        for (const [oldest, { bytes }] of this.#byStep) {
          if (this.#bytes <= MOST_CACHED_BYTES || oldest === key) break;
          this.#byStep.delete(oldest);
          this.#bytes -= bytes;
        }
        return cached.value;
      }),
    };
    this.#byStep.set(key, cached);
    cached.promise.catch(() => this.#byStep.delete(key));
    return cached.promise;
  }

  /** @param {string} run @param {number[]} steps */
  #noteDamage(run, steps) {
    if (steps.length) this.damaged.set(run, new Set([...(this.damaged.get(run) ?? []), ...steps]));
  }
}
