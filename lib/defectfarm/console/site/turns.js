// What one labeller holds and does. Cards are fetched ahead and answers are sent behind, so a key
// never waits for either.

import { flush, randomKey, refusals, send, unsent } from "./outbox.js";
import { ask, complain, path } from "./server.js";

const CARDS_AHEAD = 8;
const GRID_SIZE = 24;
// A grid must have been on the screen for a moment, and a double press must not reach the next one.
const MILLISECONDS_SEEN = 300;
const MILLISECONDS_BETWEEN_GRIDS = 1500;

export class Turns {
  status = null;
  cards = [];
  grid = null;
  history = [];
  isExhausted = false;
  #tab = randomKey();
  #confirmedAt = -Infinity;
  #undone = new Map();

  constructor(dataset, signal, onchange) {
    Object.assign(this, { dataset, onchange });
    refusals.addEventListener("refused", ({ detail }) => this.#takeBack(detail), { signal });
  }

  // A tile that was clicked off is a card too, and can be shown once its views have come.
  get card() {
    return !this.grid && this.cards[0]?.views ? this.cards[0] : undefined;
  }

  get isBehind() {
    return unsent() > 0 || (this.grid ? !this.grid.tiles : this.cards.some((card) => !card.views));
  }

  get mayConfirmFrom() {
    return Math.max((this.grid?.shownAt ?? Infinity) + MILLISECONDS_SEEN, this.#confirmedAt + MILLISECONDS_BETWEEN_GRIDS);
  }

  // Answers go first, so that the server never hands back an answered card.
  async keepInStep() {
    await flush();
    const { grid, cards } = this;
    const wantsTiles = grid && !grid.tiles?.length;
    // With none in hand, one card comes sooner than eight.
    const ahead = cards.length ? Math.max(0, CARDS_AHEAD - cards.length) : 1;
    const count = grid ? (wantsTiles ? GRID_SIZE : 0) : ahead;
    const reply = await ask(path("datasets", this.dataset, "cards"), {
      tab: this.#tab,
      held: [...cards, ...(grid?.tiles ?? [])].map(({ id }) => id),
      lacking: cards.filter((card) => !card.views).map(({ id }) => id).slice(0, 100),
      advice: this.status?.advice ?? -1,
      suggested: grid?.name,
      count,
    });
    if (this.status && reply.status.stored !== this.status.stored) this.history = [];
    this.status = reply.status;
    if (grid !== this.grid) return;
    if (wantsTiles) Object.assign(grid, { tiles: reply.new, shownAt: reply.new.length ? performance.now() : undefined });
    if (grid) return;
    for (const fresh of reply.renewed) {
      // The suggestion must not change under a finger that is about to accept it.
      const card = this.cards.find((held) => held.id === fresh.id && (held !== this.card || !held.suggestion));
      if (card) Object.assign(card, fresh);
    }
    this.cards.push(...reply.new.filter((fresh) => !this.cards.some((held) => held.id === fresh.id)));
    this.isExhausted = count > 0 && !reply.new.length;
  }

  give(name) {
    if (this.grid) this.showGrid(name);
    else if (this.card) this.#answer({ action: "label", name });
  }

  skip() {
    if (this.card) this.#answer({ action: "skip" });
  }

  accept() {
    if (this.grid) this.#confirm();
    else if (this.card?.suggestion) this.give(this.card.suggestion[0]);
  }

  change(event) {
    this.#remember({ keys: [send(this.dataset, event)] });
  }

  toggleGrid() {
    const name = this.card?.suggestion?.[0] ?? this.status.classes[0]?.name;
    this.showGrid(this.grid ? undefined : name);
  }

  showGrid(name) {
    if (name === this.grid?.name) return;
    const { grid } = this;
    const keys = grid ? this.#reject(grid) : [];
    if (!grid) this.cards = this.cards.filter((card) => card.isOff);
    [this.grid, this.isExhausted] = [name === undefined ? null : { name }, false];
    if (keys.length) this.#remember({ keys, grid });
    else this.onchange();
  }

  undo() {
    const last = this.history.pop();
    if (!last) return complain("There is nothing to undo. Stored labels are corrected in the data set's view.");
    for (const to of last.keys) this.#undone.set(send(this.dataset, { action: "undo", to }), last);
    this.#restore(last);
  }

  forgetHistory() {
    this.history = [];
  }

  #answer(event) {
    const card = this.cards.shift();
    const keys = [send(this.dataset, { ...event, defects: [card.id] })];
    this.#remember({ keys, card: { ...card, frames: {}, loading: {} } });
  }

  #confirm() {
    const { grid } = this;
    if (performance.now() < this.mayConfirmFrom) return;
    this.#confirmedAt = performance.now();
    const defects = grid.tiles.filter((one) => !one.isOff).map(({ id }) => id);
    const keys = defects.length ? [send(this.dataset, { action: "label", name: grid.name, defects })] : [];
    keys.push(...this.#reject(grid));
    this.grid = this.cards.length ? null : { name: grid.name };
    this.#remember({ keys, grid });
  }

  // Those that were clicked off are the model's mistakes, so they are asked one by one.
  #reject({ name, tiles = [] }) {
    const off = tiles.filter((one) => one.isOff);
    this.cards.push(...off.map((one) => ({ ...one })));
    return off.length ? [send(this.dataset, { action: "reject", name, defects: off.map(({ id }) => id) })] : [];
  }

  #remember(entry) {
    this.history.push(entry);
    complain("");
    this.onchange();
  }

  #restore({ card, grid }) {
    const ids = new Set([card, ...(grid?.tiles ?? [])].map((one) => one?.id));
    if (card || grid) {
      const others = this.cards.filter((one) => !ids.has(one.id) && (card || one.isOff));
      this.cards = card ? [card, ...others] : others;
      this.grid = grid ? { ...grid, shownAt: performance.now() } : null;
    }
    this.onchange();
  }

  // The page must not look as if a refused action, or a refused undo, had happened.
  #takeBack(key) {
    const refused = this.history.find(({ keys }) => keys.includes(key));
    this.history = this.history.filter((entry) => entry !== refused);
    if (refused?.card) this.cards.splice(1, 0, refused.card);
    const stands = this.#undone.get(key);
    if (stands) {
      this.cards = this.cards.filter(({ id }) => id !== stands.card?.id);
      if (stands.grid) this.grid = null;
    }
    this.onchange();
  }
}
