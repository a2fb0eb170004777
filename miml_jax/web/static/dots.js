// The dots that a person puts in a window, one for each object. A click on a dot takes it away.

import * as classes from "./classes.js";
import { byId, toast } from "./dom.js";
import { ofTab } from "./memory.js";
import * as stage from "./stage.js";

const NEAR_PX = 7;

export class Dots {
  #states; // the dots after each change, each a row, a column and a class

  constructor({ picture, window }) {
    Object.assign(this, { window, name: `${picture}/${window}` });
    const kept = ofTab.get("dots");
    this.#states = kept?.name === this.name ? [[], kept.dots] : [[]];
    this.#changed();
  }

  get all() {
    return this.#states.at(-1);
  }

  get canUndo() {
    return this.#states.length > 1;
  }

  toggle([x, y], label) {
    const [top, left, height, width] = this.window;
    const away = ([row, column]) => Math.hypot(column + 0.5 - x, row + 0.5 - y) * stage.view.scale;
    const nearest = this.all.filter((dot) => away(dot) < NEAR_PX).sort((a, b) => away(a) - away(b))[0];
    if (!nearest && (x < left || y < top || x >= left + width || y >= top + height)) return toast("Dot only the objects whose centre is in the frame.");
    this.#states.push(nearest ? this.all.filter((dot) => dot !== nearest) : [...this.all, [Math.floor(y), Math.floor(x), label]]);
    return this.#changed();
  }

  undo() {
    this.#states.pop();
    this.#changed();
  }

  draw() {
    for (const [row, column, label] of this.all) stage.dot([column + 0.5, row + 0.5], classes.byId(label)?.colour, 4);
  }

  #changed() {
    if (this.canUndo || ofTab.get("dots")?.name === this.name) ofTab.set("dots", { name: this.name, dots: this.all });
    byId("work").dataset.dots = this.all.length;
    stage.redraw();
  }
}
