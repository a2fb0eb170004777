// Pictures of labels: plain maps {width, height, values}, and layers, which are mostly blank.

export const BLANK = -1;
export const NO_ANSWER = -2;
export const NO_CLASS = -3;
export const ERASED = -4;

export const isNamed = (label) => label >= 0 || label === NO_CLASS;

export function fromRuns({ size: [height, width], values, lengths }, Values = Int16Array) {
  const flat = new Values(width * height);
  let start = 0;
  values.forEach((value, run) => flat.fill(value, start, (start += lengths[run])));
  return { width, height, values: flat };
}

// Calls `visit(start, end, value)` for each stretch of equal values.
export function eachRun(values, visit) {
  for (let start = 0, end = 1; start < values.length; start = end++) {
    const value = values[start];
    while (end < values.length && values[end] === value) end++;
    visit(start, end, value);
  }
}

// `rowAt(y)` gives a row's values, or nothing for a blank one.
function encode(width, height, rowAt) {
  const [values, lengths] = [[], []];
  const add = (start, end, value) => {
    if (value === values.at(-1)) return (lengths[lengths.length - 1] += end - start);
    values.push(value);
    return lengths.push(end - start);
  };
  for (let y = 0; y < height; y++) {
    const row = rowAt(y);
    if (row) eachRun(row, add);
    else add(0, width, BLANK);
  }
  return { size: [height, width], values, lengths };
}

export const rowOf = ({ width, values }, y) => values.subarray(y * width, (y + 1) * width);
export const toRuns = (map) => encode(map.width, map.height, (y) => rowOf(map, y));

// The index, among `from` pixels, of the one under the centre of pixel `at` of `to`.
export const nearest = (at, to, from) => Math.floor(((at + 0.5) * from) / to);

export function resized(map, width, height) {
  const values = new Int16Array(width * height);
  const columns = Int32Array.from({ length: width }, (_, x) => nearest(x, width, map.width));
  for (let y = 0; y < height; y++) {
    const row = rowOf(map, nearest(y, height, map.height));
    for (let x = 0; x < width; x++) values[y * width + x] = row[columns[x]];
  }
  return { width, height, values };
}

// Labels at the image's own size. A row takes memory once something is painted in it.
export class Layer {
  constructor([height, width]) {
    Object.assign(this, { width, height, rows: new Array(height) });
  }

  at(x, y) {
    return this.rows[y]?.[x] ?? BLANK;
  }

  fill(y, left, right, label) {
    if (y < 0 || y >= this.height || Math.max(left, 0) >= Math.min(right, this.width)) return;
    (this.rows[y] ??= new Int16Array(this.width).fill(BLANK)).fill(label, Math.max(left, 0), right);
  }

  // Stretches a map of any size over the layer, with each value as `labelFor` has it.
  paste(map, labelFor = (value) => value) {
    const edge = (x) => Math.ceil((x * this.width) / map.width - 0.5);
    for (let y = 0; y < this.height; y++) {
      eachRun(rowOf(map, nearest(y, this.height, map.height)), (start, end, value) => {
        if (labelFor(value) !== BLANK) this.fill(y, edge(start), edge(end), labelFor(value));
      });
    }
    return this;
  }

  toRuns(rowAt = (y) => this.rows[y]) {
    return encode(this.width, this.height, rowAt);
  }
}
