// The single objects of the image on the screen: their outlines, and their count.

import { call } from "./api.js";
import * as classes from "./classes.js";
import { byId } from "./dom.js";
import { fromRuns, rowOf } from "./labels.js";
import { Overlay, ink } from "./overlay.js";
import * as stage from "./stage.js";

const COLOURS = ["#ffd700", "#00dcff", "#ff5ac8", "#78ff5a", "#ff8c28"];

export class Objects {
  shown = null; // what tells the server which objects a correction is of
  #overlay = null;
  #closed = false;

  constructor(picture, size) {
    byId("object-count").textContent = "Finding the objects…";
    call(`/api/objects/${picture}`).then(
      (reply) => this.#closed || this.#take(reply, size),
      (error) => this.#closed || (byId("object-count").textContent = error.message),
    );
  }

  draw() {
    this.#overlay?.draw();
  }

  close() {
    this.#closed = true;
    byId("object-count").textContent = "";
    delete byId("work").dataset.objects;
  }

  #take({ numbers, labels, shown, class_ids: ids }, size) {
    const map = fromRuns(numbers, Uint16Array);
    const readRow = (y, columns, codes) => {
      const row = rowOf(map, y);
      columns.forEach((x, at) => (codes[at] = row[x]));
    };
    const inside = new Uint32Array(labels.length + 1);
    const edge = inside.map((_, number) => ink(number ? COLOURS[number % COLOURS.length] : "#000000", number ? 1 : 0.5));
    [this.shown, this.#overlay] = [shown, new Overlay(size, readRow, () => ({ inside, edge }))];
    const countOf = ({ id, name }) => `${name}: ${labels.filter((label) => ids[label] === id).length}`;
    byId("object-count").textContent = classes.counted().map(countOf).join(" · ");
    byId("work").dataset.objects = labels.length;
    stage.redraw();
  }
}
