// Thin strokes and clicks on the image's own pixels: the answer to a `fix` or an `example`.

import { NO_ANSWER, NO_CLASS, fromRuns, outlines } from "./labels.js";
import * as stage from "./stage.js";

export class Sketch {
  #inHand = null;

  // `mask` is the model's, which is shown beneath the strokes.
  constructor(size, mask, strokes = []) {
    Object.assign(this, { size, strokes, mask: mask && fromRuns(mask) });
    this.paths = mask ? outlines(this.mask) : new Map();
  }

  reply() {
    return this.strokes.length ? { strokes: this.strokes } : { label: NO_CLASS };
  }

  labelAt(event) {
    if (!this.mask) return null;
    const [row, column] = this.#place(event, [this.mask.height, this.mask.width]);
    return this.mask.values[row * this.mask.width + column];
  }

  press(event, label) {
    if (label === null || label === NO_ANSWER) return;
    this.#inHand = { label, path: [this.#place(event)] };
    this.strokes.push(this.#inHand);
    stage.redraw();
  }

  move(event) {
    const [place, path] = [this.#place(event), this.#inHand?.path];
    if (!path || String(place) === String(path.at(-1))) return;
    path.push(place);
    stage.redraw();
  }

  release() {
    this.#inHand = null;
  }

  leave() {}

  undo() {
    this.strokes.pop();
    stage.redraw();
  }

  draw(classes) {
    const colour = (label) => (label === NO_CLASS ? "#000" : classes[label].colour);
    for (const [label, path] of this.paths) {
      if (label !== NO_ANSWER) stage.fill(path, colour(label), 0.45);
      stage.stroke(path, "#fff", 1, 0.5);
    }
    const [height, width] = this.size;
    for (const { label, path: places } of this.strokes) {
      const path = new Path2D();
      for (const [row, column] of [places[0], ...places]) {
        path.lineTo((column + 0.5) / width, (row + 0.5) / height);
      }
      stage.stroke(path, "#fff", 7);
      stage.stroke(path, colour(label), 4);
    }
  }

  #place({ clientX, clientY }, [height, width] = this.size) {
    const box = stage.canvas.getBoundingClientRect();
    const within = (share, length) => Math.min(Math.max(Math.floor(share * length), 0), length - 1);
    return [
      within((clientY - box.top) / box.height, height),
      within((clientX - box.left) / box.width, width),
    ];
  }
}
