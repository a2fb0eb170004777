// The list of answers: picked by a click, a digit, the arrows, or by typing part of a name.

import { byId, make, swatch } from "./dom.js";
import { NO_ANSWER, NO_CLASS } from "./labels.js";

const DIGITS = 9;
export const NEW_CLASS = "new";

const fold = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/\s+/g, " ").trim();

// Lower is better: the whole name, its start, the start of a word, anywhere; -1 is no match.
function fit(name, typed) {
  const ways = [name === typed, name.startsWith(typed), name.includes(` ${typed}`)];
  return [...ways, name.includes(typed)].indexOf(true);
}

export class Picker {
  classes = [];
  counts = [];
  chosen = null; // what Enter confirms, or what the painter paints with
  #question = null;
  #rows = [];
  #typedChoice = null;

  constructor(onPick, onChange) {
    Object.assign(this, { onPick, onChange, input: byId("filter") });
    this.input.oninput = () => {
      this.#typedChoice = this.#matches().find((row) => !row.disabled)?.label ?? null;
      this.render(true);
    };
  }

  get typed() {
    return this.input.value.trim();
  }

  get highlighted() {
    return this.typed ? this.#typedChoice : this.chosen;
  }

  ask(question, chosen) {
    this.#question = question;
    this.chosen = chosen;
    byId("choices").scrollTop = 0;
    this.input.oninput();
  }

  choose(label) {
    this.input.value = "";
    this.chosen = label;
    this.render(true);
  }

  nameOf(label) {
    return this.#rows.find((row) => row.label === label)?.name;
  }

  // The answer that a single key stands for. While a name is being typed, every key is a letter.
  shortcut(key) {
    return this.typed ? undefined : this.#rows.find((row) => row.key === key && !row.disabled);
  }

  step(by) {
    const open = this.#rows.filter((row) => !row.disabled).map((row) => row.label);
    const at = open.indexOf(this.highlighted);
    const label = open.at(at < 0 ? Math.min(by, 0) : (at + by) % open.length);
    if (this.typed) this.#typedChoice = label;
    else this.chosen = label;
    this.render(true);
  }

  #matches() {
    const { kind, sought, named = [], chances = [] } = this.#question ?? {};
    const typed = fold(this.typed);
    const rows = this.classes.map(({ name, colour }, label) => {
      const disabled = kind === "tag" ? named.includes(label) : (sought ?? label) !== label;
      const rank = typed ? fit(fold(name), typed) : 0;
      return { label, name, colour, disabled, rank, chance: disabled ? -1 : (chances[label] ?? 0) };
    });
    // A few classes keep their digits, which the hand learns. Of many, the likeliest get them.
    if (typed || rows.length > DIGITS) rows.sort((a, b) => a.rank - b.rank || b.chance - a.chance);
    return rows.filter((row) => row.rank >= 0);
  }

  #element({ label, name, colour, key, disabled }) {
    const row = make("li", { id: `choice${label}`, role: "option", title: name });
    row.ariaSelected = label === this.highlighted;
    row.ariaDisabled = Boolean(disabled);
    row.append(make("kbd", {}, key ?? ""), colour ? swatch(colour) : "");
    row.append(make("span", { className: "name" }, name));
    if (label === this.#question?.guess) row.append(make("span", { className: "guess" }, "guess"));
    if (label >= 0) row.append(make("span", { className: "count", title: "Answers so far" }));
    row.onclick = () => disabled || this.onPick(label);
    return row;
  }

  showCounts(counts = this.counts) {
    this.counts = counts;
    this.classes.forEach((_, label) =>
      document.querySelector(`#choice${label} .count`)?.replaceChildren(counts[label] ?? 0),
    );
  }

  render(scroll = false) {
    const { kind, named = [] } = this.#question ?? {};
    const classes = this.#matches();
    // A digit that starts a class's name has to be free for typing it.
    const free = (key) =>
      this.typed || this.classes.some(({ name }) => name.startsWith(key)) ? undefined : key;
    classes.slice(0, DIGITS).forEach((row, at) => (row.key = free(String(at + 1))));
    if (this.typed && !classes.some((row) => row.rank === 0)) {
      classes.push({ label: NEW_CLASS, name: `Add the class “${this.typed}”`, key: "⇧ Enter" });
    }
    const none = kind === "tag" && named.length ? "Nothing more" : "None of these classes";
    const unsure = ["tag", "point"].includes(kind) ? "Can’t tell" : "Mixed, or can’t tell";
    const others = [
      { label: NO_CLASS, name: none, key: free("0") },
      { label: NO_ANSWER, name: unsure, key: free("?") },
    ].slice(0, { example: 0, fix: 1 }[kind]);
    this.#rows = [...classes, ...others];
    byId("choices").replaceChildren(...classes.map((row) => this.#element(row)));
    byId("others").replaceChildren(...others.map((row) => this.#element(row)));
    this.showCounts();
    const current = byId(`choice${this.highlighted}`);
    this.input.setAttribute("aria-activedescendant", current?.id ?? "");
    if (scroll) current?.scrollIntoView({ block: "nearest" });
    this.onChange();
  }
}
