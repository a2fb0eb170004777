// A long list of cards with pictures. The server paints each picture, so few are asked for at once.

import { make } from "./dom.js";
import { ofTab } from "./memory.js";

const PAGE = 24;
const AT_ONCE = 2;

const inView = new Set();
let loading = 0;

function loadNext() {
  const [image] = inView;
  if (!image || loading === AT_ONCE) return;
  inView.delete(image);
  observer.unobserve(image);
  loading++;
  image.src = image.dataset.source;
  image.decode().catch(() => {}).then(() => {
    loading--;
    loadNext();
  });
  loadNext();
}

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
  loadNext();
});

// `before` is the picture that stands in until the new one has come.
export function picture(source, before) {
  const image = before ?? make("img", { alt: "" });
  image.dataset.source = source;
  observer.observe(image);
  return image;
}

// In the place of the picture of an image that is no longer as it was.
export const lostPicture = (name) => make("span", { className: "lost" }, `${name ?? "This image"} has been deleted, renamed or edited. Its answers are kept.`);

// A list's filters stay through a reload. Gives a function that restores them, once they have their options.
export function keepFilters(view, onInput) {
  const controls = [...view.querySelectorAll(".filters :is(input, select)")];
  view.querySelector(".filters").oninput = () => {
    ofTab.set(view.id, controls.map(({ value }) => value));
    onInput();
  };
  return () => ofTab.get(view.id)?.forEach((value, at) => [...(controls[at].options ?? [{ value }])].some((one) => one.value === value) && (controls[at].value = value));
}

export class Cards {
  #scrolled = 0;
  #count = PAGE;

  // `view` scrolls, and holds a `.cards` and a `.more`.
  constructor(view, card) {
    Object.assign(this, { view, card, items: [] });
    view.onscroll = () => view.hidden || (this.#scrolled = view.scrollTop);
    view.querySelector(".more").onclick = () => {
      const next = this.items.slice(this.#count, (this.#count += PAGE));
      view.querySelector(".cards").append(...next.map(card));
      view.querySelector(".more").hidden = this.#count >= this.items.length;
    };
  }

  // Gives a function that scrolls to the place, for when the view is up.
  show(items, keepPlace) {
    if (!keepPlace) [this.#count, this.#scrolled] = [PAGE, 0];
    const scrolled = this.#scrolled;
    this.items = items;
    this.view.querySelector(".cards").replaceChildren(...items.slice(0, this.#count).map(this.card));
    this.view.querySelector(".more").hidden = this.#count >= items.length;
    return () => (this.view.scrollTop = scrolled);
  }
}

// Keeps the first option, which stands for all, and the choice if it is still there.
export function setOptions(select, pairs) {
  const chosen = select.value;
  if (JSON.stringify(pairs) === select.dataset.pairs) return; // or an open list would close
  select.dataset.pairs = JSON.stringify(pairs);
  select.replaceChildren(select.options[0], ...pairs.map(([value, text]) => make("option", { value }, text)));
  select.value = pairs.some(([value]) => String(value) === chosen) ? chosen : "";
}
