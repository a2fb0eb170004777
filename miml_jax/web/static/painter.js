// Labels a whole image: a click or a drag gives regions, patches or pixels the chosen class.

import { NO_ANSWER, NO_CLASS, fromRuns, outlines, resized, toRuns } from "./labels.js";
import * as stage from "./stage.js";

const RADII = [0.03, 0.008]; // of the brush and the pen, as shares of the picture's mean side
const STROKES_KEPT = 50;

export class Painter {
  tool = 0; // an index into the grains, and then into RADII
  strokes = []; // the labels as they were before each stroke
  #paths = null;
  #pointer = null;
  #before = null; // the labels at the start of the stroke in hand

  constructor(labels, parts) {
    this.labels = fromRuns(labels);
    const { width, height } = this.labels;
    this.grains = parts.map(fromRuns).map((map) => ({
      values: resized(map, width, height).values,
      paths: outlines(map),
    }));
  }

  reply() {
    return { labels: toRuns(this.labels) };
  }

  labelAt(event) {
    return this.labels.values[this.#index(this.#place(event))];
  }

  press(event, label) {
    this.#before = this.labels.values.slice();
    this.#pointer = null;
    this.move(event, label);
  }

  move(event, label) {
    const to = this.#place(event);
    const from = this.#pointer ?? to;
    this.#pointer = to;
    if (this.#before) {
      // A quick hand jumps many pixels between two events.
      const steps = Math.ceil(Math.hypot(to.x - from.x, to.y - from.y)) || 1;
      const line = Array.from({ length: steps + 1 }, (_, step) => ({
        x: from.x + ((to.x - from.x) * step) / steps,
        y: from.y + ((to.y - from.y) * step) / steps,
      }));
      if (this.grains[this.tool]) this.#fillParts(line, label);
      else line.forEach((point) => this.#dab(point, label));
      this.#paths = null;
    }
    stage.redraw();
  }

  release() {
    if (this.#before?.some((value, at) => value !== this.labels.values[at])) {
      this.strokes = [...this.strokes.slice(1 - STROKES_KEPT), this.#before];
    }
    this.#before = null;
  }

  leave() {
    this.#pointer = null;
    stage.redraw();
  }

  undo() {
    this.labels.values = this.strokes.pop();
    this.#paths = null;
    stage.redraw();
  }

  draw(classes) {
    this.#paths ??= outlines(this.labels);
    for (const [label, path] of this.#paths) {
      if (label === NO_CLASS) stage.fill(path, "#000", 0.55);
      else if (label !== NO_ANSWER) stage.fill(path, classes[label].colour, 0.5);
    }
    const grain = this.grains[this.tool];
    grain?.paths.forEach((path) => stage.stroke(path, "#fff", 1, 0.2));
    this.#paths.forEach((path) => stage.stroke(path, "#fff", 1.5, 0.8));
    if (!this.#pointer) return;
    const under = grain?.paths.get(grain.values[this.#index(this.#pointer)]) ?? this.#tip();
    stage.stroke(under, "#000", 4, 0.5);
    stage.stroke(under, "#ffd74a", 2);
  }

  #place({ clientX, clientY }) {
    const box = stage.canvas.getBoundingClientRect();
    const within = (share, length) => Math.min(Math.max(share * length, 0), length - 0.5);
    return {
      x: within((clientX - box.left) / box.width, this.labels.width),
      y: within((clientY - box.top) / box.height, this.labels.height),
    };
  }

  #index({ x, y }) {
    return Math.floor(y) * this.labels.width + Math.floor(x);
  }

  #radius() {
    const share = RADII[this.tool - this.grains.length];
    return Math.max(0.75, share * Math.sqrt(this.labels.values.length));
  }

  #tip() {
    const { width, height } = this.labels;
    const [{ x, y }, radius, path] = [this.#pointer, this.#radius(), new Path2D()];
    path.ellipse(x / width, y / height, radius / width, radius / height, 0, 0, 2 * Math.PI);
    return path;
  }

  #fillParts(line, label) {
    const parts = this.grains[this.tool].values;
    const touched = new Uint8Array(2 ** 15);
    for (const point of line) touched[parts[this.#index(point)]] = 1;
    for (let at = 0; at < parts.length; at++) {
      if (touched[parts[at]]) this.labels.values[at] = label;
    }
  }

  #dab({ x, y }, label) {
    const { width, height, values } = this.labels;
    const radius = this.#radius();
    for (let row = Math.max(0, Math.round(y - radius)); row < Math.min(height, y + radius); row++) {
      const half = Math.sqrt(Math.max(0, radius ** 2 - (row + 0.5 - y) ** 2));
      const [left, right] = [Math.max(0, x - half), Math.min(width, x + half)].map(Math.round);
      values.fill(label, row * width + left, row * width + right);
    }
  }
}
