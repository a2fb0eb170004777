// Edits one image: the model's mask, over it what people have labelled, and on top the draft.
// While the mask does not follow, strokes are touch-ups: they teach nothing, so the rest stays.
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
// The layers, by their opacity: the model's labels, people's, the draft's, and the model's where the draft cannot tell.
const STRONGER = [1, 1.35, 1.8, 1];
const CLOSE_PX = 9; // a click this near a polygon's first or last corner closes it

export class Editor {
  #inHand = null; // the stroke that is being drawn
  #pointer = null;
  #pressed = null; // where the press in hand began
  #followed; // the runs that the mask follows, as text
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
    this.follow();
  }

  // The one that is not closed yet.
  get polygon() {
    return this.draft.polygon;
  }

  // The draft's pixels, or null if it changes none. Erasing counts only over people's labels, which
  // under a touch-up include the strokes that are stored beneath it.
  strokeRuns(layer = this.layer) {
    const beneath = layer === this.layer && this.hasTouchUps ? [this.given, this.#followedLayer()] : [this.given];
    const runs = layer.toRuns((y) => {
      const row = layer.rows[y];
      return row?.includes(ERASED) ? row.map((v, x) => (v === ERASED && !beneath.some((one) => isNamed(one.at(x, y))) ? BLANK : v)) : row;
    });
    return runs.values.some((value) => value !== BLANK) ? runs : null;
  }

  get hasTouchUps() {
    return !settings.follow && this.draft.strokes.some(({ isTouchUp }) => isTouchUp);
  }

  #followedLayer() {
    return this.hasTouchUps ? this.#painted(this.draft.strokes.filter(({ isTouchUp }) => !isTouchUp)) : this.layer;
  }

  // The pixels that teach the model.
  followedRuns() {
    return this.strokeRuns(this.#followedLayer());
  }

  follow() {
    const runs = this.mask && this.followedRuns();
    if (this.#followed !== (this.#followed = JSON.stringify(runs))) this.mask?.follow(runs);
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
    this.dropSuggestion();
    if (tool !== "polygon") this.#inHand = { id: newId(), tool, label, size, points: [] };
    this.move(place);
  }

  move(place) {
    this.hover(place);
    if (!this.#inHand) return;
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
    const [stroke, pressed] = [this.#inHand, this.#pressed];
    this.#inHand = this.#pressed = null;
    if (stroke) return this.#add(stroke);
    if (!pressed) return undefined;
    return settings.tool === "suggest" ? this.suggest(pressed) : this.#addCorner(this.#pointer ?? pressed);
  }

  #addCorner(place) {
    const { points } = (this.draft.polygon ??= { id: newId(), tool: "polygon", label: this.label(), points: [] });
    const isNear = ([x, y]) => Math.hypot(x - place[0], y - place[1]) * stage.view.scale < CLOSE_PX;
    if (points.length > 2 && (isNear(points[0]) || isNear(points.at(-1)))) return this.closePolygon();
    points.push(rounded(place));
    return this.#changed(false);
  }

  closePolygon() {
    const { polygon } = this;
    delete this.draft.polygon;
    this.#add(polygon);
  }

  suggest(place, excludes = false) {
    this.suggestion ??= new Suggestion(this.picture, this.size, (error) => {
      if (error) {
        this.dropSuggestion();
        this.onFailure(error);
      }
      stage.redraw();
      this.onChange(false);
    });
    this.suggestion.click(place, excludes);
    if (!this.suggestion.clicks.length) this.dropSuggestion();
  }

  onFailure = (error) => toast(error.message);

  takeSuggestion() {
    const [{ outline, clicks: [[row, column]] }, label] = [this.suggestion, this.label()];
    if (!outline || label === null) return;
    this.dropSuggestion();
    this.#add({ id: newId(), tool: "suggest", label, outline, points: [[column, row]] });
  }

  dropSuggestion() {
    if (!this.suggestion) return;
    this.suggestion.close();
    this.suggestion = null;
    stage.redraw();
    this.onChange(false);
  }

  close() {
    this.mask?.close();
    this.suggestion?.close();
  }

  // Of the press in hand.
  cancel() {
    this.#inHand = this.#pressed = null;
    this.#repaint();
  }

  // Of the suggestion, or else of the open polygon.
  drop() {
    if (this.suggestion) return this.dropSuggestion();
    delete this.draft.polygon;
    return this.#changed(false);
  }

  #add(stroke) {
    const alone = this.#painted([stroke]);
    const isOfDraft = alone.rows.some(Boolean) && !this.onObject(stroke, alone);
    if (isOfDraft) {
      const isTouchUp = Boolean(this.mask) && !settings.follow;
      // A stroke that is followed is drawn against a mask that has followed all the others.
      const earlier = isTouchUp ? this.draft.strokes : this.draft.strokes.map((one) => ({ ...one, isTouchUp }));
      this.#own.add(stroke.id);
      Object.assign(this.draft, { strokes: [...earlier, { ...stroke, isTouchUp }], undone: [] });
      if (["polygon", "suggest"].includes(stroke.tool)) paint(this.layer, stroke, this.parts);
    } else {
      this.#repaint();
    }
    this.#changed(isOfDraft);
  }

  // Each gives the stroke that it has changed, if there was one.
  undo() {
    if (this.suggestion) {
      this.suggestion.unclick();
      if (!this.suggestion.clicks.length) this.dropSuggestion();
      return { tool: "click" };
    }
    const stroke = this.#inHand;
    if (stroke) this.cancel();
    if (stroke || !this.polygon) return stroke ?? this.#shift(this.draft.strokes, this.draft.undone);
    this.polygon.points.pop();
    if (this.polygon.points.length) this.#changed(false);
    else this.drop();
    return { tool: "corner" };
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
    if (this.polygon) {
      const [{ points }, next] = [this.polygon, settings.tool === "polygon" && this.#pointer];
      for (const point of next ? [...points, next] : points) path.lineTo(...stage.toScreen(point));
      for (const [x, y] of points.map(stage.toScreen)) path.rect(x - 2, y - 2, 4, 4);
      stage.line(path, undefined, 1.5);
    }
    const cursor = new Path2D();
    if (OBJECT_TOOLS.includes(this.#inHand?.tool)) {
      for (const point of this.#inHand.points) cursor.lineTo(...stage.toScreen(point));
    } else if (this.#pointer && ["brush", "eraser"].includes(settings.tool)) {
      cursor.arc(...stage.toScreen(this.#pointer), Math.max(1, (settings.size * stage.view.scale) / 2), 0, 2 * Math.PI);
    }
    stage.line(cursor, undefined, 1.5);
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
    this.follow();
    this.refresh();
    this.onChange(isNew);
  }

  #painted(strokes) {
    const layer = new Layer(this.size);
    for (const stroke of strokes) paint(layer, stroke, this.parts);
    return layer;
  }

  #repaint() {
    this.layer = this.#painted(this.draft.strokes);
    this.refresh();
  }

  #readRow(y, columns, codes) {
    const [drawn, given, { labels }, [height, width]] = [this.layer.rows[y], this.given.rows[y], this.mask ?? {}, this.size];
    const guessed = labels && rowOf(labels, nearest(y, height, labels.height));
    for (let at = 0; at < columns.length; at++) {
      const x = columns[at];
      const own = drawn ? drawn[x] : BLANK;
      if (isNamed(own)) codes[at] = 2 * CODES + own - ERASED;
      else if (own === BLANK && given && given[x] !== BLANK) codes[at] = CODES + given[x] - ERASED;
      else codes[at] = (own === NO_ANSWER ? 3 * CODES : 0) + (guessed ? guessed[nearest(x, width, labels.width)] : BLANK) - ERASED;
    }
  }

  #inks() {
    const [inside, edge] = [new Uint32Array(STRONGER.length * CODES), new Uint32Array(STRONGER.length * CODES)];
    for (let code = 0; code < inside.length; code++) {
      const [layer, label] = [Math.floor(code / CODES), (code % CODES) + ERASED];
      const colour = label === NO_CLASS ? "#000000" : classes.byId(label)?.colour;
      if (colour) [inside[code], edge[code]] = [0, 1].map((more) => ink(colour, settings.opacity * (more + STRONGER[layer])));
      if (layer === 3) edge[code] = ink("#ffffff", 0.9);
    }
    return { inside, edge };
  }
}

const rounded = (place) => place.map((at) => Math.round(100 * at) / 100);
