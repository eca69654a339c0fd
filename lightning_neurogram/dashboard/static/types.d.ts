// What `payloads/` sends, and what the modules pass each other.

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
  /** The colours of so many lines. */
  lines: string[][];
  deepestTile: number;
  fading: { errors: number[]; strengths: number[] };
  region: number;
  formulaStarts: string[];
}

export interface Outline {
  /** The last step that there was when this was read. */
  newest: number;
  rules: Rules;
  layers: string[];
  groupings: string[];
  smallMaps: { layers: string[]; names: string[]; groups: number[] };
  reading: string[];
  task: { source: string; import: string };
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
  /** The largest size among the maps that are not faint. */
  peak: number;
  /** By group, a value for each unit; null for an empty group. */
  values: (Float32Array | null)[];
  /** By group, the length by which its values may be off, and the share of its colour that its map gets. */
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
  /** The steps of its run, and for each the frame, if that has arrived. */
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
  /** The one that the slider is on. */
  step: number;
  steps: number[];
  outline: Outline;
  /** The one whose evidence is on show. */
  finding: Finding | null;
  source: import("./source.js").Source;
  maps: import("./maps.js").Maps;
  /** The chosen layer at that step, by default under the chosen grouping. */
  layer(grouping?: string): Promise<Layer>;
  change(changes: Partial<State>): void;
  /** For a change that the view has drawn by itself. */
  remember(changes: Partial<State>): void;
}

export interface Drawn {
  title: string;
  /** What is shown, between the run's name and the step. */
  details: string[];
  /** The one that its numbers are from; null if they are of many. */
  step: number | null;
  nodes: Node[];
  /** That whose units can be pointed at. */
  layer?: Layer;
  /** Loads what another step needs; for at most so many. */
  prefetch?: { load(step: number): Promise<unknown>; most: number };
}

export interface View {
  title: string;
  /** The controls that it follows. */
  uses: ("layer" | "grouping" | "step")[];
  /** New snapshots do not draw it again. */
  holdsStill?: boolean;
  applies?(outline: Outline): boolean;
  draw(scene: Scene): Promise<Drawn>;
}
