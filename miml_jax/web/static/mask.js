// The model's mask of the image on the screen. It follows the strokes: first whole, then in detail.

import { Refused, call } from "./api.js";
import * as classes from "./classes.js";
import { byId } from "./dom.js";
import { fromRuns, resized, rowOf, toRuns } from "./labels.js";
import * as stage from "./stage.js";
import * as team from "./team.js";

const RETRY_MS = 2000;
const REST_MS = 300; // before the details, in which the next stroke may come

let shownSoFar = 0; // for whoever times the page

const rest = (ms) => new Promise((wake) => setTimeout(wake, ms));

export class Mask {
  labels = null; // at the finest size at which the model paints
  #overview = null; // while `labels` holds no more than that
  #strokes = null;
  #stale = true;
  #missing = []; // tiles
  #tileSide = 0;
  #working = false;
  #closed = false;

  constructor(picture, size, onChange) {
    Object.assign(this, { picture, size, onChange });
  }

  follow(strokes) {
    [this.#strokes, this.#stale] = [strokes, true];
    if (!this.#working) this.#work();
  }

  close() {
    this.#closed = true;
    byId("following").textContent = "";
  }

  // What the person sees.
  toRuns() {
    return toRuns(this.#overview ?? this.labels);
  }

  async #work() {
    this.#working = true;
    while (!this.#closed && (this.#stale || this.#missing.length)) {
      byId("work").dataset.mask = this.#stale ? "coming" : "coarse";
      byId("following").textContent = this.#stale ? "Drawing the mask…" : `Sharpening the mask: ${this.#missing.length} parts to go`;
      const wasStale = this.#stale;
      try {
        await (wasStale ? this.#fetchOverview() : this.#fetchTile());
      } catch (error) {
        if (error instanceof Refused) this.#missing = [];
        else this.#stale ||= wasStale;
        if (!this.#closed) byId("following").textContent = `No mask yet. ${error.message}`;
        await rest(RETRY_MS);
      }
    }
    this.#working = false;
    if (this.#closed) return;
    byId("work").dataset.mask = "done";
    byId("following").textContent = "";
  }

  async #fetch(tile) {
    const reply = await call("/api/mask", { picture: this.picture, strokes: this.#strokes, tile, person: team.person, ...classes.numbering() });
    return { ...reply, map: fromRuns(classes.runsToIds(reply.labels, reply.class_ids)) };
  }

  async #fetchOverview() {
    this.#stale = false;
    const { map, detail: [height, width], tile } = await this.#fetch();
    if (this.#closed) return;
    [this.#overview, this.labels, this.#tileSide, this.#missing] = [map, resized(map, width, height), tile, []];
    for (let row = 0; map.width * map.height < width * height && row * tile < height; row++) {
      for (let column = 0; column * tile < width; column++) this.#missing.push([row, column]);
    }
    byId("work").dataset.masks = ++shownSoFar;
    this.onChange();
    if (this.#stale || !this.#missing.length) return;
    byId("work").dataset.mask = "coarse";
    for (let waited = 0; waited < REST_MS && !this.#stale; waited += 25) await rest(25);
  }

  // The one nearest to the middle of the view comes first.
  async #fetchTile() {
    const side = (this.#tileSide * this.size[1]) / this.labels.width;
    const [x, y] = stage.toImage([stage.view.width / 2, stage.view.height / 2]);
    const away = ([row, column]) => Math.hypot((column + 0.5) * side - x, (row + 0.5) * side - y);
    const [row, column] = this.#missing.sort((a, b) => away(b) - away(a)).at(-1);
    const { map } = await this.#fetch([row, column]);
    this.#missing.pop();
    if (this.#closed) return;
    for (let line = 0; line < map.height; line++) {
      rowOf(this.labels, row * this.#tileSide + line).set(rowOf(map, line), column * this.#tileSide);
    }
    this.#overview = null;
    this.onChange();
  }
}
