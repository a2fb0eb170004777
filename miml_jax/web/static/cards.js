// A long list of cards with pictures. The server paints each picture, so few are asked for at once.

import { make } from "./dom.js";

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
  select.replaceChildren(select.options[0], ...pairs.map(([value, text]) => make("option", { value }, text)));
  select.value = pairs.some(([value]) => String(value) === chosen) ? chosen : "";
}
