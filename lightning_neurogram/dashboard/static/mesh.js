// A layout and its triangles: from units to pixels, and from places back to units.

/** The share of a canvas that lies outside the layout's unit square, on each side. */
export const MARGIN = 0.02;

export class Mesh {
  /** @type {Map<number, {units: Int32Array, shares: Float32Array}>} */ #rasters = new Map();

  /** @param {Float32Array} points x and y of each unit, in [0, 1], y up @param {number[]} triangles */
  constructor(points, triangles) {
    this.count = points.length / 2;
    this.triangles = triangles;
    /** Places on a canvas of side 1, y down. */
    this.x = Float32Array.from({ length: this.count }, (_, unit) => MARGIN + (1 - 2 * MARGIN) * points[2 * unit]);
    this.y = Float32Array.from(
      { length: this.count },
      (_, unit) => 1 - MARGIN - (1 - 2 * MARGIN) * points[2 * unit + 1],
    );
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

  /** The units that are joined to `start` and visibly on its side of zero. @param {number} start @param {Float32Array} values @param {number} visible */
  region(start, values, visible) {
    const belongs = (/** @type {number} */ unit) => values[unit] * Math.sign(values[start]) > visible;
    /** @type {number[][]} */ const neighbours = Array.from({ length: this.count }, () => []);
    this.triangles.forEach((unit, at) => {
      neighbours[unit].push(...this.triangles.slice(at - (at % 3), at - (at % 3) + 3));
    });
    const found = new Set([start]);
    for (const unit of belongs(start) ? found : [])
      for (const next of neighbours[unit].filter(belongs)) found.add(next);
    return [...found];
  }

  /** @param {number} side */
  #raster(side) {
    let raster = this.#rasters.get(side);
    if (!raster) {
      raster = { units: new Int32Array(3 * side * side), shares: new Float32Array(3 * side * side).fill(NaN) };
      for (let at = 0; at < this.triangles.length; at += 3) this.#cover(raster, side, this.triangles.slice(at, at + 3));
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

  /** @param {{units: Int32Array, shares: Float32Array}} raster @param {number} side @param {number[]} corners */
  #cover(raster, side, corners) {
    const [xs, ys] = [this.x, this.y].map((places) => corners.map((unit) => places[unit] * side - 0.5));
    const area = (ys[1] - ys[2]) * (xs[0] - xs[2]) + (xs[2] - xs[1]) * (ys[0] - ys[2]);
    for (let y = Math.ceil(Math.min(...ys)); y <= Math.max(...ys); y++) {
      for (let x = Math.ceil(Math.min(...xs)); x <= Math.max(...xs); x++) {
        const first = ((ys[1] - ys[2]) * (x - xs[2]) + (xs[2] - xs[1]) * (y - ys[2])) / area;
        const second = ((ys[2] - ys[0]) * (x - xs[2]) + (xs[0] - xs[2]) * (y - ys[2])) / area;
        if (!(Math.min(first, second, 1 - first - second) > -1e-6)) continue;
        raster.units.set(corners, 3 * (y * side + x));
        raster.shares.set([first, second, 1 - first - second], 3 * (y * side + x));
      }
    }
  }
}
