// Small pictures of defects, and the dialog that enlarges one.

import { button, element, paragraph, table, when } from "../shared/dom.js";
import { ask, path } from "./server.js";
import { Viewer } from "./viewer.js";

export function tile({ id, name, crop }, { caption, onenlarge, onpick, isPicked }) {
  const image = element("img", { src: crop, alt: name });
  const made = element(
    "figure",
    { className: "tile" },
    onpick ? button(image, onpick, { className: "pick", name: id, ariaPressed: String(isPicked) }) : image,
    button("⤢", onenlarge, { className: "enlarge", name: `enlarge ${id}`, ariaLabel: `Enlarge ${name}` }),
    caption && element("figcaption", {}, caption),
  );
  made.dataset.id = id;
  return made;
}

export function openDialog(title, ...parts) {
  const dialog = element("dialog", { ariaLabel: title, onclose: () => dialog.remove() });
  const top = element("div", { className: "row" }, element("h2", {}, title), button("Close", () => dialog.close()));
  dialog.append(top, ...parts.flat().filter(Boolean));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// `correction` makes the controls that change its label, where that is offered.
export async function enlarge(dataset, id, { isTest = false, correction } = {}) {
  const card = await ask(`${path("datasets", dataset, "defects", id)}?test=${isTest}`);
  const viewer = new Viewer(dataset, isTest);
  const facts = Object.entries(card.facts).filter(([, value]) => value);
  const history = card.history.map(({ time, by, what, label }) => [when(time), by || null, what, label || "no label"]);
  const told = element(
    "div",
    {},
    paragraph(facts.map((pair) => pair.join(" ")).join(", ")),
    correction?.(card, () => dialog.close()),
    table(["When", "Who", "What", "Label"], history),
  );
  const map = card.map && element("img", { src: card.map.picture, alt: `Wafer ${card.map.wafer}, with this defect circled` });
  const dialog = openDialog(card.name, viewer.root, element("div", { className: "below" }, map, told));
  viewer.show(card);
}
