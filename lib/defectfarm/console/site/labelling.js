// The labelling view: one defect or a grid of them, and the keys.

import { button, counted, element, field, fill, paragraph, percent, replace, select } from "../shared/dom.js";
import { CLASS_KEYS, sidePanel } from "./labelling-panel.js";
import { pause, poll } from "./server.js";
import { enlarge, tile } from "./tiles.js";
import { Turns } from "./turns.js";
import { Viewer } from "./viewer.js";

const POLL_MILLISECONDS = 1000;
const FRAMES_AHEAD = 4;
const OWN_KEYS = "input, select, textarea, dialog *";

// The browser and the server may share two cores, and the next image comes first.
const afterPainting = (action) => requestAnimationFrame(() => setTimeout(action, 20));

export function showLabelling({ root, name, signal, entitle }) {
  let wake = () => {};
  const turns = new Turns(name, signal, () => {
    render();
    afterPainting(() => wake());
  });
  const viewer = new Viewer(name);
  const parts = [onePanel(name, turns, viewer), gridPanel(name, turns), sidePanel(name, turns)];
  const empty = element("p", { id: "empty" }, "Loading.");
  replace(root, element("div", { className: "beside" }, element("div", {}, parts[0].root, parts[1].root, empty), parts[2].root));
  entitle(`Labelling ${name}`);

  function render() {
    if (!turns.status) return;
    entitle(`Labelling ${turns.status.dataset}`);
    empty.hidden = Boolean(turns.card || turns.grid);
    empty.textContent = turns.isExhausted && !turns.cards.length ? "Nothing is left to label." : "Loading.";
    for (const part of parts) part.render();
    afterPainting(() => turns.cards.slice(0, FRAMES_AHEAD).forEach((card) => card.views && viewer.load(card)));
  }

  const shortcuts = { s: () => turns.skip(), u: () => turns.undo(), g: () => turns.toggleGrid(), enter: () => turns.accept() };
  addEventListener("keydown", (event) => {
    // A key that is held down would label images that nobody has seen.
    if (!turns.status || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    if (event.target.matches(OWN_KEYS) || (key === "enter" && event.target.matches("button, a"))) return;
    const given = turns.status.classes.find((one) => CLASS_KEYS[one.key] === key);
    const action = given ? () => turns.give(given.name) : shortcuts[key];
    if (action || (turns.card && viewer.takesKey(key))) event.preventDefault();
    action?.();
  }, { signal });

  let hasFailed = false;
  const step = async () => {
    hasFailed = true;
    await turns.keepInStep().finally(render);
    hasFailed = false;
  };
  const isHurried = () => !hasFailed && (turns.isBehind || !(turns.grid || turns.isExhausted || turns.cards.length > 4));
  poll(signal, step, () => Promise.race([pause(isHurried() ? 10 : POLL_MILLISECONDS), new Promise((resolve) => (wake = resolve))]));
}

function purposeOf({ purpose, suggestion, label, isOff }) {
  const hint = suggestion ? `The model suggests ${suggestion[0]} (${percent(suggestion[1])}); Enter accepts.` : "";
  const none = isOff ? "You clicked this one off. Press its class's key." : "There is no suggestion yet. Press a class's key.";
  return {
    query: hint || none,
    review: `From the review queue. ${hint}`,
    audit: "An audit of an answer that was accepted. It measures the model, so there is no suggestion.",
    check: "A random check. It measures the model and never trains it, so there is no suggestion.",
    "second look": `A second look: this was labelled ${label}. ${hint}`,
  }[purpose];
}

function onePanel(dataset, turns, viewer) {
  const purpose = element("p", { id: "purpose" });
  const map = element("img", { id: "map" });
  const similar = element("div", { id: "similar" });
  const root = element("div", { id: "one", hidden: true }, purpose, viewer.root, element("div", { className: "below" }, map, similar));

  function render() {
    const { card } = turns;
    root.hidden = !card;
    if (!card) return;
    [purpose.textContent, purpose.dataset.purpose] = [purposeOf(card), card.purpose];
    viewer.show(card);
    map.hidden = !card.map;
    if (card.map && map.src !== card.map.picture) [map.src, map.alt] = [card.map.picture, `Wafer ${card.map.wafer}, with this defect circled`];
    const labelled = (one) => tile(one, { caption: `Similar: ${one.label}`, onenlarge: () => enlarge(dataset, one.id) });
    fill(similar, card.similar.map(({ id, label }) => [id, label]), () => card.similar.map(labelled));
  }
  return { root, render };
}

function gridPanel(dataset, turns) {
  const chooser = element("span");
  const confirm = button("", () => turns.accept(), { id: "confirm" });
  const tiles = element("div", { id: "grid", className: "tiles" });
  const root = element("div", { id: "many", hidden: true }, paragraph(chooser, " Click any that are not. ", confirm), tiles);

  function render() {
    const { grid, status } = turns;
    root.hidden = !grid;
    if (!grid) return;
    const names = status.classes.map(({ name }) => [name]);
    const onchange = ({ target }) => turns.showGrid(target.value);
    fill(chooser, [names, grid.name], () => field("These look like", select({ name: "class", value: grid.name, onchange }, names)));
    const toggled = (one) => {
      const onpick = () => {
        one.isOff = !one.isOff;
        render();
      };
      return tile(one, { isPicked: !one.isOff, onpick, onenlarge: () => enlarge(dataset, one.id) });
    };
    const state = grid.tiles?.map(({ id, isOff }) => [id, isOff]) ?? null;
    fill(tiles, state, () => (grid.tiles?.length === 0 ? "The model has none to offer yet." : grid.tiles?.map(toggled)));
    const wait = turns.mayConfirmFrom - performance.now();
    confirm.textContent = `Confirm ${counted(grid.tiles?.filter((one) => !one.isOff).length ?? 0, "image")} (Enter)`;
    confirm.ariaDisabled = String(wait > 0);
    if (wait > 0 && wait < Infinity) setTimeout(render, wait + 1);
  }
  return { root, render };
}
