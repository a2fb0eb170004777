// Turns a stroke, {tool, label, size, points}, into pixels. One is painted if its centre is covered.

import { BLANK, eachRun, fromRuns, rowOf } from "./labels.js";

const first = (edge) => Math.ceil(edge - 0.5);

function fillPolygon(layer, points, label) {
  const heights = points.map(([, y]) => y);
  const bottom = Math.min(layer.height, first(Math.max(...heights)));
  for (let row = Math.max(0, first(Math.min(...heights))); row < bottom; row++) {
    const y = row + 0.5;
    const crossings = [];
    points.forEach(([x1, y1], at) => {
      const [x0, y0] = points.at(at - 1);
      if (y0 <= y !== y1 <= y) crossings.push(x0 + ((y - y0) * (x1 - x0)) / (y1 - y0));
    });
    crossings.sort((a, b) => a - b);
    for (let at = 0; at < crossings.length; at += 2) layer.fill(row, first(crossings[at]), first(crossings[at + 1]), label);
  }
}

function fillDisc(layer, [x, y], radius, label) {
  layer.fill(Math.floor(y), Math.floor(x), Math.floor(x) + 1, label);
  for (let row = Math.max(0, first(y - radius)); row < Math.min(layer.height, first(y + radius)); row++) {
    const half = Math.sqrt(Math.max(0, radius ** 2 - (row + 0.5 - y) ** 2));
    layer.fill(row, first(x - half), first(x + half), label);
  }
}

function fillLeg(layer, [x0, y0], [x1, y1], radius, label) {
  fillDisc(layer, [x1, y1], radius, label);
  const length = Math.hypot(x1 - x0, y1 - y0);
  if (!length) return;
  const [u, v] = [((y0 - y1) * radius) / length, ((x1 - x0) * radius) / length];
  fillPolygon(layer, [[x0 + u, y0 + v], [x1 + u, y1 + v], [x1 - u, y1 - v], [x0 - u, y0 - v]], label);
}

function fillOutline(layer, { corner: [top, left], runs }, label) {
  const map = fromRuns(runs);
  for (let y = 0; y < map.height; y++) {
    eachRun(rowOf(map, y), (start, end, isInside) => isInside && layer.fill(top + y, left + start, left + end, label));
  }
}

export function partAt(parts, layer, [x, y]) {
  if (x < 0 || y < 0 || x >= layer.width || y >= layer.height) return undefined;
  return parts.values[Math.floor((y * parts.height) / layer.height) * parts.width + Math.floor((x * parts.width) / layer.width)];
}

// A quick hand jumps many pixels between two events.
function partsAlong(parts, layer, legs) {
  const touched = new Set();
  for (const [[x0, y0], [x1, y1]] of legs) {
    const steps = Math.ceil((Math.hypot(x1 - x0, y1 - y0) * parts.width) / layer.width) || 1;
    for (let step = 0; step <= steps; step++) {
      touched.add(partAt(parts, layer, [x0 + ((x1 - x0) * step) / steps, y0 + ((y1 - y0) * step) / steps]));
    }
  }
  return touched;
}

// Paints the stroke from its point `start` on. `parts` has a map for each tool that fills parts.
export function paint(layer, { tool, label, size, points, runs, outline }, parts, start = 0) {
  if (tool === "suggest") return outline && fillOutline(layer, outline, label);
  if (tool === "pixels") return layer.paste(fromRuns(runs));
  if (tool === "polygon") return fillPolygon(layer, points, label);
  const legs = points.slice(start).map((point, at) => [points[Math.max(0, start + at - 1)], point]);
  if (!parts[tool]) return legs.forEach((leg) => fillLeg(layer, ...leg, size / 2, label));
  const touched = partsAlong(parts[tool], layer, legs);
  return layer.paste(parts[tool], (part) => (touched.has(part) ? label : BLANK));
}
