// A layout and its triangles. It interpolates the units' values to pixels, and finds the units at a point.

/** The share of a canvas that lies outside the layout's unit square, on each side. */
const MARGIN = 0.02;
const HIT_TEST_SIDE = 200; // The resolution at which the pointer is tested against the map.

/** Converts layout coordinates to those of a canvas of side 1, with y down. @param {Float32Array} points x and y of each, in [0, 1], y up */
function onCanvas(points) {
  const [x, y] = [new Float32Array(points.length / 2), new Float32Array(points.length / 2)];
  for (let at = 0; at < x.length; at++) {
    x[at] = MARGIN + (1 - 2 * MARGIN) * points[2 * at];
    y[at] = 1 - MARGIN - (1 - 2 * MARGIN) * points[2 * at + 1];
  }
  return { x, y };
}

export class Mesh {
  /** @type {Map<number, {units: Int32Array, shares: Float32Array}>} */ #rasters = new Map();
  /** @type {Map<number, Path2D>} */ #outlines = new Map();

  /**
   * @param {Float32Array} points of the units
   * @param {Float32Array} corners the points that the map is drawn between; a small disc has more of them than units
   * @param {Int32Array} owners the unit whose value each corner has
   * @param {Int32Array} triangles of corners
   * @param {Int32Array} neighbours triangles of units
   */
  constructor(points, corners, owners, triangles, neighbours) {
    const { x, y } = onCanvas(points);
    this.x = x;
    this.y = y;
    this.count = x.length;
    this.corners = onCanvas(corners);
    this.owners = owners;
    this.triangles = triangles;
    this.neighbours = neighbours;
  }

  /** A value for each pixel, linear between the units; NaN outside the map. @param {Float32Array} values @param {number} side */
  field(values, side) {
    const { units, shares } = this.#raster(side);
    const field = new Float32Array(side * side);
    for (let pixel = 0, at = 0; pixel < field.length; pixel++, at += 3) {
      field[pixel] =
        shares[at] * values[units[at]] +
        shares[at + 1] * values[units[at + 1]] +
        shares[at + 2] * values[units[at + 2]];
    }
    return field;
  }

  /** The edge of the map: the sides that only one triangle has. @param {number} side */
  outline(side) {
    let path = this.#outlines.get(side);
    if (!path) {
      path = new Path2D();
      const [{ x, y }, open] = [this.corners, new Set()];
      this.triangles.forEach((from, at) => {
        const to = this.triangles[at % 3 === 2 ? at - 2 : at + 1];
        const key = Math.min(from, to) * x.length + Math.max(from, to);
        if (!open.delete(key)) open.add(key);
      });
      for (const key of open) {
        const [from, to] = [Math.floor(key / x.length), key % x.length];
        path.moveTo(x[from] * side, y[from] * side);
        path.lineTo(x[to] * side, y[to] * side);
      }
      if (!open.size) path.arc(side / 2, side / 2, (0.5 - MARGIN) * side, 0, 2 * Math.PI);
      this.#outlines.set(side, path);
    }
    return path;
  }

  /** Whether a place is on the map or on its edge. @param {number} x @param {number} y */
  contains(x, y) {
    const [{ shares }, side, unit] = [this.#raster(HIT_TEST_SIDE), HIT_TEST_SIDE, this.nearest(x, y)];
    const isInside = x >= 0 && x < 1 && shares[3 * (Math.floor(y * side) * side + Math.floor(x * side))] > -1;
    return isInside || Math.hypot(this.x[unit] - x, this.y[unit] - y) < MARGIN;
  }

  /** @param {number} x @param {number} y @param {(unit: number) => boolean} [allowed] */
  nearest(x, y, allowed = () => true) {
    let [best, least] = [-1, Infinity];
    for (let unit = 0; unit < this.count; unit++) {
      const distance = (this.x[unit] - x) ** 2 + (this.y[unit] - y) ** 2;
      if (distance < least && allowed(unit)) [best, least] = [unit, distance];
    }
    return best;
  }

  /** The next unit in a direction, or the same one at the edge. @param {number} from @param {number[]} direction */
  towards(from, [dx, dy]) {
    const ahead = (/** @type {number} */ unit) => {
      const [x, y] = [this.x[unit] - this.x[from], this.y[unit] - this.y[from]];
      return x * dx + y * dy > 0.6 * Math.hypot(x, y);
    };
    const next = this.nearest(this.x[from], this.y[from], ahead);
    return next < 0 ? from : next;
  }

  /** The units connected to `start` whose values have its sign and a size above `visible`. @param {number} start @param {Float32Array} values @param {number} visible */
  region(start, values, visible) {
    const belongs = (/** @type {number} */ unit) => values[unit] * Math.sign(values[start]) > visible;
    // A layer too small to triangulate: all of its units touch.
    /** @type {number[][]} */ const next = Array.from(this.x, () => (this.neighbours.length ? [] : [...this.x.keys()]));
    this.neighbours.forEach((unit, at) => {
      next[unit].push(...this.neighbours.subarray(at - (at % 3), at - (at % 3) + 3));
    });
    const found = new Set([start]);
    for (const unit of belongs(start) ? found : []) for (const other of next[unit].filter(belongs)) found.add(other);
    return [...found];
  }

  /** For each pixel, the three units around it and their weights. @param {number} side */
  #raster(side) {
    let raster = this.#rasters.get(side);
    if (!raster) {
      raster = { units: new Int32Array(3 * side * side), shares: new Float32Array(3 * side * side).fill(NaN) };
      for (let at = 0; at < this.triangles.length; at += 3) this.#fillTriangle(raster, side, at);
      // A layer too small to triangulate: each pixel of the disc takes its nearest unit.
      for (let pixel = 0; !this.triangles.length && pixel < side * side; pixel++) {
        const [x, y] = [((pixel % side) + 0.5) / side, (Math.floor(pixel / side) + 0.5) / side];
        if (Math.hypot(x - 0.5, y - 0.5) > 0.5 - MARGIN) continue;
        raster.units[3 * pixel] = this.nearest(x, y);
        raster.shares.set([1, 0, 0], 3 * pixel);
      }
      this.#rasters.set(side, raster);
    }
    return raster;
  }

  /** @param {{units: Int32Array, shares: Float32Array}} raster @param {number} side @param {number} at where the triangle starts */
  #fillTriangle({ units, shares }, side, at) {
    const [a, b, c] = [this.triangles[at], this.triangles[at + 1], this.triangles[at + 2]];
    const [xs, ys] = [this.corners.x, this.corners.y];
    const [xa, xb, xc] = [xs[a] * side - 0.5, xs[b] * side - 0.5, xs[c] * side - 0.5];
    const [ya, yb, yc] = [ys[a] * side - 0.5, ys[b] * side - 0.5, ys[c] * side - 0.5];
    const area = (yb - yc) * (xa - xc) + (xc - xb) * (ya - yc);
    for (let y = Math.ceil(Math.min(ya, yb, yc)); y <= Math.max(ya, yb, yc); y++) {
      for (let x = Math.ceil(Math.min(xa, xb, xc)); x <= Math.max(xa, xb, xc); x++) {
        const first = ((yb - yc) * (x - xc) + (xc - xb) * (y - yc)) / area;
        const second = ((yc - ya) * (x - xc) + (xa - xc) * (y - yc)) / area;
        if (!(Math.min(first, second, 1 - first - second) > -1e-6)) continue;
        units.set([this.owners[a], this.owners[b], this.owners[c]], 3 * (y * side + x));
        shares.set([first, second, 1 - first - second], 3 * (y * side + x));
      }
    }
  }
}
