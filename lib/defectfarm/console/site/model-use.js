// How a model does in use: its alarms, its control charts and its review queue.

import { button, counted, element, field, paragraph, percent, picture, replace, section, select, table } from "../shared/dom.js";
import { ask, path } from "./server.js";
import { enlarge, tile } from "./tiles.js";

const WINDOWS = [["1", "hour"], ["24", "day"], ["168", "week"], ["720", "30 days"]];

export function inUse(name) {
  const [alarms, charts] = [element("div", { id: "alarms" }), element("div", { id: "charts" })];
  const hours = select({ value: "24", onchange: load }, WINDOWS);

  async function load() {
    const asked = (what) => ask(`${path("models", name, what)}?hours=${hours.value}`);
    const use = await asked("use");
    const lots = use.lots.map((lot) => [lot.lot, lot.step || null, lot.tool || null, lot.images, lot.review, lot.alarms.map(alarm)]);
    replace(
      alarms,
      paragraph(`${counted(use.images, "answer")}, of which ${use.review.toLocaleString()} marked for review.`),
      use.notes.map((note) => paragraph(note)),
      use.alarms.length ? use.alarms.map(alarm) : paragraph("This time as a whole raised no alarm."),
      lots.length > 0 && table(["Lot", "Step", "Tool", "Answers", "For review", "Alarms"], lots),
    );
    const pictures = await asked("charts");
    replace(charts, pictures.length ? pictures.map(picture) : paragraph("The current version has nothing to chart in this time."));
  }
  load();
  return [section("Alarms", paragraph(field("In the last", hours)), alarms), section("Control charts", charts)];
}

const alarm = ({ message }) => element("p", { className: "alarm" }, message);

export function reviewQueue(name, dataset) {
  const root = element("div", { id: "queue" });

  async function load(notes = []) {
    const { logged, waiting, total, audit } = await ask(path("models", name, "queue"));
    const takeIn = async () => load(await ask(path("models", name, "take-in"), {}));
    const interval = audit?.precision_interval?.map((share) => percent(share, 1)).join(" to ");
    replace(
      root,
      paragraph(logged ? `The log holds ${counted(logged, "queued image")}.` : "The log holds no image. They are kept with --log-mb."),
      audit && paragraph(
        logged > 0 && button(`Add the new ones to ${dataset}`, takeIn),
        " ",
        total > 0 && button(`Label the ${total.toLocaleString()} that wait`, () => (location.hash = `#/label/${dataset}`)),
      ),
      notes.map((note) => paragraph(note)),
      interval && paragraph(`Of ${counted(audit.labelled, "audit")}, ${percent(audit.precision, 1)} were right (95% interval ${interval}).`),
      element("div", { className: "tiles" }, waiting.map((one) => tile(one, { onenlarge: () => enlarge(dataset, one.id) }))),
    );
  }
  load();
  return section("Review queue", root);
}
