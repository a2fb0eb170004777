// An outline that the server suggests for some clicks, until it is taken or dropped.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { BLANK, Layer } from "./labels.js";
import { Overlay, ink } from "./overlay.js";
import * as stage from "./stage.js";
import { paint } from "./strokes.js";

const MOST_CLICKS = 15;

export class Suggestion {
  clicks = []; // each a row, a column, and whether it is in the object
  isAwaited = false;
  #outlines = [];
  #at = 0;
  #asked = 0;
  #layer = null;

  // `onChange(error)` hears of each new outline, or of why there is none.
  constructor(picture, size, onChange) {
    Object.assign(this, { picture, size, onChange, extent: Math.round(Math.max(stage.view.width, stage.view.height) / stage.view.scale) });
    const readRow = (y, columns, codes) => columns.forEach((x, at) => (codes[at] = this.#layer.at(x, y) !== BLANK));
    this.overlay = new Overlay(size, readRow, () => ({ inside: [0, ink("#ffd74a", 0.2)], edge: [ink("#000000", 0.7), ink("#ffd74a", 1)] }));
  }

  get outline() {
    return this.#outlines[this.#at] ?? null;
  }

  get count() {
    return this.#outlines.length;
  }

  // A click in the outline takes that part away, and one outside it adds to it.
  click([x, y], excludes = false) {
    const [row, column] = [Math.floor(y), Math.floor(x)];
    if (row < 0 || column < 0 || row >= this.size[0] || column >= this.size[1] || this.clicks.length === MOST_CLICKS) return;
    const isInside = Boolean(this.outline) && this.#layer.at(column, row) !== BLANK;
    this.clicks.push([row, column, !this.clicks.length || !(excludes || isInside)]);
    this.#ask();
  }

  unclick() {
    this.clicks.pop();
    if (this.clicks.length) this.#ask();
  }

  step() {
    this.#show((this.#at + 1) % Math.max(this.count, 1));
  }

  close() {
    this.#asked++;
    byId("suggesting").textContent = "";
  }

  draw() {
    if (this.outline) this.overlay.draw();
    for (const [row, column, includes] of this.clicks) stage.dot([column + 0.5, row + 0.5], includes ? "#3ddc84" : "#ff5252", 3);
  }

  async #ask() {
    const { picture, clicks, extent } = this;
    const turn = ++this.#asked;
    [this.#outlines, this.isAwaited] = [[], true];
    byId("suggesting").textContent = "Finding the outline. The first in an image takes some seconds.";
    this.onChange();
    const reply = await call("/api/suggest", { picture, clicks, extent }).catch((error) => ({ error }));
    if (turn !== this.#asked) return;
    this.isAwaited = false;
    if (reply.error) return this.onChange(reply.error);
    this.#outlines = reply.outlines;
    this.#show(0);
  }

  #show(at) {
    [this.#at, this.#layer] = [at, new Layer(this.size)];
    paint(this.#layer, { tool: "suggest", label: 0, outline: this.outline, points: [] });
    byId("suggesting").textContent = this.outline
      ? `Outline ${at + 1} of ${this.count} · Tab for the next · click to add a part, or inside to take one away`
      : "No outline was found there. Click again, or press Escape.";
    this.overlay.refresh();
    this.onChange();
  }
}
