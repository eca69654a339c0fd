// The views, in the order of their buttons.

import { compare } from "./compare.js";
import { entropy } from "./entropy.js";
import { examples } from "./examples.js";
import { findings } from "./findings.js";
import { gallery } from "./gallery.js";
import { layers } from "./layers.js";
import { confidence, confusion } from "./matrices.js";
import { overview } from "./overview.js";
import { pruning } from "./pruning.js";
import { similarity } from "./similarity.js";
import { training } from "./training.js";

/** @type {Record<string, import("../types.js").View>} */
export const VIEWS = {
  overview,
  findings,
  examples,
  maps: gallery,
  training,
  confidence,
  confusion,
  layers,
  similarity,
  entropy,
  pruning,
  compare,
};
