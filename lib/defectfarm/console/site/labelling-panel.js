// Beside the image: the classes with their keys and examples, and the campaign's progress.

import { button, counted, element, fill, link, paragraph, percent, section } from "../shared/dom.js";
import { adding, renaming } from "./classes.js";
import { unsent } from "./outbox.js";
import { ask, path, user } from "./server.js";
import { enlarge, openDialog, tile } from "./tiles.js";

export const CLASS_KEYS = "1234567890abcdefhijklmnopqrtvwxyz";

export function sidePanel(dataset, turns) {
  const change = (event) => turns.change(event);
  const keyed = (key, text, onclick) => button([element("kbd", {}, key), ` ${text}`], onclick, { name: text.toLowerCase() });
  const [classes, ...lines] = ["classes", "progress", "accuracy", "advice", "learner", "run"].map((id) => element(id === "classes" ? "div" : "p", { id }));
  const [progress, accuracy, advice, learner, run] = lines;
  const undo = keyed("u", "Undo", () => turns.undo());
  const unskip = button("", () => change({ action: "unskip" }), { id: "unskip", hidden: true });
  const finish = button("Store the labels and train", store, { id: "finish" });
  const mine = link("See and correct your labels", "");
  const actions = [keyed("s", "Skip", () => turns.skip()), undo, keyed("g", "Grid", () => turns.toggleGrid()), button("Examples", () => showExamples(dataset))];
  learner.className = "quiet";
  const root = element(
    "aside",
    {},
    section("Classes", classes, adding(change), element("div", { className: "row keys" }, actions)),
    section("Progress", progress, paragraph(finish), run, accuracy, advice, paragraph(mine), paragraph(unskip), learner),
  );
  const examples = new Map();
  let examplesOf = "";

  function store() {
    turns.forgetHistory();
    finish.disabled = true;
    return ask(path("datasets", dataset, "finish"), {});
  }

  async function loadExamples() {
    const wanted = JSON.stringify(turns.status.classes.map(({ name, count }) => [name, Math.min(count, 3)]));
    if (wanted === examplesOf) return;
    examplesOf = wanted;
    const found = await ask(`${path("datasets", dataset, "examples")}?count=1`).catch(() => []);
    for (const { name, tiles } of found) examples.set(name, tiles[0]);
    render();
  }

  function classRow({ name, count, key }, suggested) {
    const example = examples.get(name) && element("img", { src: examples.get(name).crop, alt: "" });
    const parts = [element("kbd", {}, CLASS_KEYS[key] ?? " "), example, element("span", {}, name), element("small", {}, count.toLocaleString())];
    const give = button(parts, () => turns.give(name), { className: name === suggested ? "give suggested" : "give", name: `give ${name}` });
    return element("div", { className: "class" }, give, renaming(name, change));
  }

  function render() {
    const { status } = turns;
    const suggested = turns.card?.suggestion?.[0];
    loadExamples();
    fill(classes, [status.classes, suggested, [...examples.values()].map((one) => one?.id)], () => status.classes.map((one) => classRow(one, suggested)));
    const queued = status.queued ? `, ${status.queued.toLocaleString()} of them queued for review` : "";
    progress.textContent = `${status.labelled.toLocaleString()} labelled, ${status.left.toLocaleString()} left${queued}.`;
    accuracy.textContent = accuracyText(status);
    advice.className = status.stop ? "stop" : "";
    advice.textContent = status.stop ? "You can stop: new labels hardly change the model's answers." : status.model && "More labels are still improving the model.";
    learner.textContent = `${status.model && `${status.model}, from ${counted(status.trained_on, "label")}.`} ${status.because} ${status.activity}`;
    mine.href = `#/datasets/${dataset}?${new URLSearchParams({ labeller: user() })}`;
    Object.assign(unskip, { hidden: !status.skipped, textContent: `Show ${status.skipped} skipped again` });
    undo.disabled = !turns.history.length;
    finish.disabled = status.finishing || unsent() > 0;
    const promotion = status.run ? `To use the model: defectfarm promote ${status.run} --as NAME` : "";
    run.textContent = status.finishing ? "Training. You can go on labelling." : promotion;
  }
  return { root, render };
}

function accuracyText({ accuracy, has_checks }) {
  if (!accuracy) return has_checks ? "Accuracy appears after a few random checks." : "There is no validation split to estimate accuracy on.";
  return `Accuracy is about ${percent(accuracy.mean)} (${percent(accuracy.low)} to ${percent(accuracy.high)}), from ${accuracy.checks} random checks.`;
}

async function showExamples(dataset) {
  const gallery = (tiles) => element("div", { className: "tiles" }, tiles.map((one) => tile(one, { onenlarge: () => enlarge(dataset, one.id) })));
  const classes = await ask(path("datasets", dataset, "examples"));
  openDialog("Examples of each class", classes.map(({ name, tiles }) => section(name, tiles.length ? gallery(tiles) : paragraph("There are none yet."))));
}
