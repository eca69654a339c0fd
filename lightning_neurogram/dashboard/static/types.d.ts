// The types of the JSON that `payloads/` sends, once unpacked, and of what the page's modules pass each other.

export interface Catalogue {
  runs: string[];
  newest: string;
  problems: string[];
}

export interface Revision {
  history: string;
  steps: number[];
  versions: number[];
  examples: number | null;
  files: number;
}

/** What the page shares with the pictures that Python draws. */
export interface Rules {
  light: string[];
  dark: string[];
  /** `lines[n]` has the colours for a chart of n lines. */
  lines: string[][];
  deepestTile: number;
  fading: { errors: number[]; strengths: number[] };
  region: number;
  formulaStarts: string[];
}

export interface Outline {
  /** The run's last step at the time of the request. */
  newest: number;
  rules: Rules;
  layers: string[];
  groupings: string[];
  smallMaps: { layers: string[]; names: string[]; groups: number[] };
  reading: string[];
  /** By function, a call with its imports, for `filledIn`. */
  python: { explain: string; plot_examples: string };
  hasEnded: boolean;
  hasTraining: boolean;
}

export interface Pruning {
  step: number;
  verdict: string;
  code: string;
  measured?: {
    axis: string;
    curves: Record<string, [number, number][]>;
    rows: { name: string; units: number; going: number; which: string }[];
    knowsMaps: boolean;
    onMaps: [string, number[]][];
    leftAlone: [string, string][];
    entropy: string;
    byEntropy: [string, number[]][];
  };
}

export interface Finding {
  kind: string;
  message: string;
  evidence: string;
  advice: string;
  severity: "problem" | "note";
  examples: number[];
  symptoms: string[];
  units: number[];
  place: { shape: number[]; start: number[]; stop: number[] } | null;
  pointer: { view: string; layer: string; grouping: string; sentence: string; groups: number[]; outcome: string };
}

export interface Ranking {
  grouping: string;
  heading: string;
  groups: number[];
  names: string[];
  counts: number[];
  lengths: number[];
  texts: string[];
}

export interface Health {
  step: number;
  verdict: string;
  scores: string;
  rankings: Ranking[];
  findings: Finding[];
  /** By layer, the chosen groups' values end to end. An empty group has no strength. */
  smallMaps: Record<string, { values: Float32Array; strengths: number[] }>;
}

export interface Trend {
  layers: string[];
  names: string[];
  footnote: string;
  steps: number[];
  tables: { heading: string; shades: number[][]; texts: string[][] }[];
}

export interface Geometry {
  mesh: import("./mesh.js").Mesh;
  axes: string[][];
  names: string[];
  order: number[];
  /** The classes that the confusion matrix shows. */
  confused: number[];
  limit: number;
  meaning: string;
  entropyFloor: number;
}

export interface Frame {
  step: number;
  counts: number[];
  /** The largest absolute value in the maps that are not faint. */
  peak: number;
  /** By group, a value for each unit; null for an empty group. */
  values: (Float32Array | null)[];
  /** By group, the sampling noise and the strength of its map, as `results/fading.py` defines them. */
  noise: Float32Array;
  strengths: Float32Array;
  entropy: Float32Array;
  dead: number[];
  rare: number[];
  accuracy?: number[];
  /** By group, its accuracy or its mean error as text. */
  scores?: string[];
  overconfident?: number[];
}

/** One layer of one run under one grouping. */
export interface Layer {
  geometry: Geometry;
  frame: Frame;
  /** The steps of its run, and for each the frame if it has been loaded. */
  history(): { steps: number[]; frames: (Frame | null | undefined)[] };
}

export interface InputProfiles {
  step: number;
  limit: number;
  caption: string;
  counts: number[];
  pictures: ({ shape: number[]; values: Float32Array } | null)[];
}

export interface Column {
  name: string;
  values: Float32Array | Int32Array;
  /** What the values stand for, if they are numbers of classes or of metadata values. */
  texts?: string[];
  isOfClasses?: boolean;
}

export interface Examples {
  step: number;
  columns: Column[];
  placesByLoss: Int32Array;
  members: Record<string, { names: string[]; groups: Int32Array; rows: Int32Array; isWhole: boolean }>;
  inputs: Record<string, { text?: string; picture?: string }>;
}

/** What is kept in the URL. An empty value stands for the default; an empty `step` follows the newest snapshot. */
export type State = Record<typeof import("./host.js").KEYS[number], string>;

/** Everything that a view needs in order to draw itself. */
export interface Scene {
  state: State;
  /** The step that the slider is on. */
  step: number;
  steps: number[];
  outline: Outline;
  /** The finding whose evidence is shown, if any. */
  finding: Finding | null;
  source: import("./source.js").Source;
  maps: import("./maps.js").Maps;
  /** The chosen layer at that step, by default under the chosen grouping. */
  layer(grouping?: string): Promise<Layer>;
  /** Changes the state and draws the view again. */
  change(changes: Partial<State>): void;
  /** Changes the state without drawing, for a view that has already updated itself. */
  remember(changes: Partial<State>): void;
}

/** What a view's `draw` returns. */
export interface Drawn {
  title: string;
  /** Phrases for the line under the title, after the run's name. */
  details: string[];
  /** The step that its numbers are from; null if they are from several. */
  step: number | null;
  nodes: Node[];
  /** The layer whose units the side panel shows. Without one, the panel is hidden. */
  layer?: Layer;
  /** `load` fetches another step's data in the background, for at most `most` steps. */
  prefetch?: { load(step: number): Promise<unknown>; most: number };
}

export interface View {
  title: string;
  /** The controls that affect it. */
  uses: ("layer" | "grouping" | "step")[];
  /** If true, it is not redrawn when a new snapshot arrives. */
  ignoresNewSnapshots?: boolean;
  /** Whether its button is offered for this run. By default it is. */
  applies?(outline: Outline): boolean;
  draw(scene: Scene): Promise<Drawn>;
}
