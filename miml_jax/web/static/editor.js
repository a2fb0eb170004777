// Edits one image: the model's mask, over it what people have labelled, and on top the draft.
// The outline of one object is drawn on the bare photo, and has a draft of its own.

import * as classes from "./classes.js";
import { newId, toast } from "./dom.js";
import * as drafts from "./drafts.js";
import { BLANK, ERASED, Layer, NO_ANSWER, NO_CLASS, fromRuns, isNamed, nearest, rowOf } from "./labels.js";
import { Mask } from "./mask.js";
import { Overlay, ink } from "./overlay.js";
import * as stage from "./stage.js";
import { paint } from "./strokes.js";
import { Suggestion } from "./suggestion.js";
import { OBJECT_TOOLS, setSize, settings } from "./toolbar.js";

const CODES = 260; // of one layer: each label, less ERASED
const STRONGER = [1, 1.35, 1.8]; // the opacity of the model's labels, of people's, and of the draft's
const CLOSE_PX = 9; // a click this near a polygon's first or last corner closes it

export class Editor {
  #inHand = null; // a stroke, or a polygon that is not closed yet
  #pointer = null;
  #pressed = null; // where the press in hand began
  #own; // the ids of all strokes that this editor has had

  suggestion = null;

  // `label()` is what to paint with. `onChange(isNew)` hears of each change of the draft or the mask.
  // `onObject(stroke)` takes the strokes that are answers by themselves, and says whether it did.
  constructor({ picture, size, parts, undone, place }, given, { label, onChange, onObject }) {
    const draftName = given ? picture : `${picture}/${place}`;
    Object.assign(this, { picture, size, label, onChange, onObject, draftName, draft: drafts.load(draftName) });
    this.parts = given ? { regions: fromRuns(parts[0]), patches: fromRuns(parts[1]) } : {};
    this.given = new Layer(size);
    if (given) this.given.paste(fromRuns(given), (value) => (isNamed(value) ? value : BLANK));
    this.overlay = new Overlay(size, (...row) => this.#readRow(...row), () => this.#inks());
    this.mask = given && new Mask(picture, size, () => {
      this.refresh();
      onChange(false);
    });
    const hasUndone = this.draft.strokes.some(({ tool }) => tool === "pixels");
    if (undone && !hasUndone) this.draft.strokes.unshift({ id: newId(), tool: "pixels", runs: undone });
    this.#own = new Set([...this.draft.strokes, ...this.draft.undone].map(({ id }) => id));
    if (!settings.size) setSize(Math.sqrt(size[0] * size[1]) / 120);
    this.#repaint();
    this.mask?.follow(settings.follow ? this.strokeRuns() : null);
  }

  get isDrawingPolygon() {
    return this.#inHand?.tool === "polygon";
  }

  // The draft's pixels, or null if it changes none. Erasing counts only over people's labels.
  strokeRuns() {
    const runs = this.layer.toRuns((y) => {
      const row = this.layer.rows[y];
      return row?.includes(ERASED) ? row.map((v, x) => (v === ERASED && this.given.at(x, y) === BLANK ? BLANK : v)) : row;
    });
    return runs.values.some((value) => value !== BLANK) ? runs : null;
  }

  labelAt([x, y]) {
    if (x < 0 || y < 0 || x >= this.size[1] || y >= this.size[0]) return null;
    const code = new Uint16Array(1);
    this.#readRow(Math.floor(y), [Math.floor(x)], code);
    const label = (code[0] % CODES) + ERASED;
    return label === BLANK ? null : (classes.byId(label)?.id ?? label);
  }

  press(place) {
    const { tool, size } = settings;
    const label = tool === "eraser" ? ERASED : this.label();
    if (label === null) return;
    this.#pressed = place;
    if (tool === "suggest") return;
    if (!this.isDrawingPolygon) this.#inHand = { id: newId(), tool, label, size, points: [] };
    this.move(place);
  }

  move(place) {
    this.hover(place);
    if (!this.#inHand || this.isDrawingPolygon) return;
    const count = this.#inHand.points.push(rounded(place));
    if (OBJECT_TOOLS.includes(this.#inHand.tool)) return;
    paint(this.layer, this.#inHand, this.parts, count - 1);
    this.refresh();
  }

  hover(place) {
    this.#pointer = place;
    stage.redraw();
  }

  release() {
    if (settings.tool === "suggest") return this.#pressed && this.suggest(this.#pressed);
    if (!this.isDrawingPolygon) return this.finish();
    const { points } = this.#inHand;
    const isNear = ([x, y]) => Math.hypot(x - this.#pointer[0], y - this.#pointer[1]) * stage.view.scale < CLOSE_PX;
    if (points.length > 2 && (isNear(points[0]) || isNear(points.at(-1)))) return this.finish();
    points.push(rounded(this.#pointer));
    return this.onChange(false);
  }

  suggest(place, excludes = false) {
    this.suggestion ??= new Suggestion(this.picture, this.size, (error) => {
      if (error) {
        this.drop();
        this.onFailure(error);
      }
      stage.redraw();
      this.onChange(false);
    });
    this.suggestion.click(place, excludes);
    if (!this.suggestion.clicks.length) this.drop();
  }

  onFailure = (error) => toast(error.message);

  takeSuggestion() {
    const [{ outline, clicks: [[row, column]] }, label] = [this.suggestion, this.label()];
    if (!outline || label === null) return;
    this.drop();
    this.#inHand = { id: newId(), tool: "suggest", label, outline, points: [[column, row]] };
    this.finish();
  }

  close() {
    this.mask?.close();
    this.suggestion?.close();
  }

  // Of the press in hand. A polygon keeps its corners.
  cancel() {
    this.#pressed = null;
    if (this.suggestion) return;
    if (!this.isDrawingPolygon || !this.#inHand.points.length) this.drop();
  }

  drop() {
    this.suggestion?.close();
    this.#inHand = this.suggestion = null;
    this.#repaint();
    this.onChange(false);
  }

  finish() {
    const stroke = this.#inHand;
    if (!stroke) return this.suggestion && this.drop();
    const alone = new Layer(this.size);
    paint(alone, stroke, this.parts);
    if (!alone.rows.some(Boolean) || this.onObject(stroke, alone)) return this.drop();
    if (["polygon", "suggest"].includes(stroke.tool)) paint(this.layer, stroke, this.parts);
    this.#inHand = null;
    this.#own.add(stroke.id);
    this.draft = { strokes: [...this.draft.strokes, stroke], undone: [] };
    return this.#changed(true);
  }

  // Each gives the stroke that it has changed, if there was one.
  undo() {
    if (this.suggestion) {
      this.suggestion.unclick();
      if (!this.suggestion.clicks.length) this.drop();
      return { tool: "click" };
    }
    const stroke = this.#inHand;
    if (!stroke) return this.#shift(this.draft.strokes, this.draft.undone);
    if (this.isDrawingPolygon) stroke.points.pop();
    this.cancel();
    stage.redraw();
    return stroke.tool === "polygon" ? { tool: "corner" } : stroke;
  }

  redo() {
    return this.#shift(this.draft.undone, this.draft.strokes);
  }

  refresh() {
    this.overlay.refresh();
    stage.redraw();
  }

  draw() {
    this.overlay.draw();
    this.suggestion?.draw();
    const path = new Path2D();
    if (this.isDrawingPolygon) {
      for (const point of [...this.#inHand.points, ...(this.#pointer ? [this.#pointer] : [])]) path.lineTo(...stage.toScreen(point));
      for (const [x, y] of this.#inHand.points.map(stage.toScreen)) path.rect(x - 2, y - 2, 4, 4);
    } else if (OBJECT_TOOLS.includes(this.#inHand?.tool)) {
      for (const point of this.#inHand.points) path.lineTo(...stage.toScreen(point));
    } else if (this.#pointer && ["brush", "eraser"].includes(settings.tool)) {
      path.arc(...stage.toScreen(this.#pointer), Math.max(1, (settings.size * stage.view.scale) / 2), 0, 2 * Math.PI);
    }
    stage.line(path, undefined, 1.5);
  }

  #shift(from, to) {
    if (!from.length || this.#inHand) return null;
    to.push(from.pop());
    this.#repaint();
    this.#changed(false);
    if (to.at(-1).points) stage.reveal(to.at(-1).points.at(-1));
    return to.at(-1);
  }

  #changed(isNew) {
    drafts.save(this.draftName, this.draft, this.#own);
    if (settings.follow) this.mask?.follow(this.strokeRuns());
    this.refresh();
    this.onChange(isNew);
  }

  #repaint() {
    this.layer = new Layer(this.size);
    for (const stroke of this.draft.strokes) paint(this.layer, stroke, this.parts);
    this.refresh();
  }

  #readRow(y, columns, codes) {
    const [drawn, given, { labels }, [height, width]] = [this.layer.rows[y], this.given.rows[y], this.mask ?? {}, this.size];
    const guessed = labels && rowOf(labels, nearest(y, height, labels.height));
    for (let at = 0; at < columns.length; at++) {
      const x = columns[at];
      const own = drawn ? drawn[x] : BLANK;
      if (own !== BLANK && own !== ERASED) codes[at] = 2 * CODES + own - ERASED;
      else if (own === BLANK && given && given[x] !== BLANK) codes[at] = CODES + given[x] - ERASED;
      else codes[at] = (guessed ? guessed[nearest(x, width, labels.width)] : BLANK) - ERASED;
    }
  }

  #inks() {
    const [inside, edge] = [new Uint32Array(3 * CODES), new Uint32Array(3 * CODES)];
    for (let code = 0; code < inside.length; code++) {
      const [layer, label] = [Math.floor(code / CODES), (code % CODES) + ERASED];
      const colour = { [NO_CLASS]: "#000000", [NO_ANSWER]: layer && "#ffffff" }[label] || classes.byId(label)?.colour;
      if (!colour) continue;
      inside[code] = ink(colour, settings.opacity * STRONGER[layer]);
      edge[code] = ink(colour, settings.opacity * (1 + STRONGER[layer]));
    }
    return { inside, edge };
  }
}

const rounded = (place) => place.map((at) => Math.round(100 * at) / 100);
