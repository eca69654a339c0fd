// What `payloads.py` sends, and what the modules pass each other.

export interface Revision {
  history: string;
  files: number;
  steps: number[];
}

export interface Finding {
  kind: string;
  message: string;
  evidence: string;
  advice: string;
  layer: string | null;
  groups: string[];
  severity: "problem" | "note";
  examples: number[];
  symptoms: string[];
  grouping: string | null;
}

export interface Overview extends Revision {
  layers: string[];
  groupings: string[];
  findings: Finding[];
  candidates: Record<string, number[]>;
  pruning: {
    axis: string;
    curves: Record<string, [number, number][]>;
    verdict: string;
  } | null;
}

export interface Geometry {
  mesh: import("./mesh.js").Mesh;
  axes: string[][];
  names: string[];
  order: number[];
  limit: number;
}

export interface Frame {
  step: number;
  epoch: number;
  counts: number[];
  /** By group, a value for each unit; null for an empty group. */
  values: (Float32Array | null)[];
  entropy: Float32Array;
  dead: number[];
  rare: number[];
  accuracy?: number[];
  /** By group, its accuracy or its mean error as text. */
  scores?: string[];
  overconfident?: number[];
}

/** What is kept in the URL. An empty value stands for the default; an empty `step` follows the newest snapshot. */
export type State = Record<
  "run" | "layer" | "grouping" | "view" | "step" | "page" | "outcome" | "against" | "other" | "group" | "units",
  string
>;

/** Everything that a view needs in order to draw itself. */
export interface Scene {
  state: State;
  runs: string[];
  overview: Overview;
  geometry: Geometry;
  frame: Frame;
  source: import("./source.js").Source;
  maps: import("./maps.js").Maps;
  change(changes: Partial<State>): void;
}

export interface View {
  title: string;
  /** The grouping that it needs, whatever is chosen. */
  grouping?: string;
  draw(scene: Scene): Node[] | Promise<Node[]>;
}
