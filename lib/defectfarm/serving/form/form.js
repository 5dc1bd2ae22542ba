// A form that sends images to a model, and says in plain words what is wrong with a request.

import { $, counted, element, field, form, paragraph, percent, replace, select, table } from "../shared/dom.js";

const TRACE = ["lot", "wafer", "step", "tool", "id"];

async function ask(address, body) {
  const headers = { Authorization: `Bearer ${$("key").value.trim()}` };
  const reply = await fetch(address, { headers, ...(body && { method: "POST", body }) }).catch(() => {
    throw new Error("The endpoint cannot be reached.");
  });
  $("access").hidden = reply.status !== 401;
  if (reply.status === 401) throw new Error("Enter the key that the endpoint was started with.");
  const answer = await reply.json().catch(() => ({ error: `The endpoint answered with status ${reply.status}.` }));
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

async function reporting(action) {
  replace($("answers"));
  const message = await action().then(() => "", (error) => error.message);
  Object.assign($("error"), { textContent: message, hidden: !message });
}

function requestOf(model, made) {
  const [given, body] = [new FormData(made), new FormData()];
  const files = (name) => given.getAll(name).filter((file) => file.name);
  const count = files("file").length;
  if (!count) throw new Error("Choose an image to classify.");
  for (const view of model.views.slice(1)) {
    if (files(`image.${view}`).length !== count) throw new Error(`This model also needs the view ${view}. Choose ${counted(count, "file")} for it.`);
  }
  const [x, y] = ["pixel_x", "pixel_y"].map((name) => given.get(name).trim());
  if (!x !== !y) throw new Error("Give both the column and the row, or neither.");
  for (const text of [x, y]) if (!Number.isFinite(Number(text))) throw new Error(`"${text}" is not a number of pixels.`);
  for (const [name, value] of given) {
    if (name !== "model" && (value.name ?? value.trim())) {
      for (let copy = 0; copy < (name.startsWith("pixel_") ? count : 1); copy++) body.append(name, value);
    }
  }
  return body;
}

async function predict(model, made) {
  const reply = await ask(`v1/models/${encodeURIComponent(model.name)}/predict`, requestOf(model, made));
  const rows = reply.predictions.map(({ image, label, confidence, reason, error }) => [
    image,
    label,
    confidence === null ? null : percent(confidence, 1),
    error ?? reason?.replaceAll("_", " ") ?? "no",
  ]);
  const whole = element("details", {}, element("summary", {}, "The whole reply"), element("pre", { tabIndex: 0 }, JSON.stringify(reply, null, 2)));
  replace($("answers"), table(["Image", "Label", "Confidence", "For review"], rows), whole);
}

async function start() {
  const { models } = await ask("v1/models");
  if (!models.length) return replace($("form"), paragraph("No model is promoted yet."));
  const chooser = select({ name: "model", onchange: showViews }, models.map(({ name }) => [name]));
  const views = element("div", { className: "row" });
  const files = (name) => element("input", { type: "file", name, multiple: true });
  const text = (name) => element("input", { name, size: 8 });
  function showViews() {
    replace(views, models[chooser.selectedIndex].views.slice(1).map((view) => field(`The view ${view}`, files(`image.${view}`))));
  }
  const made = form(
    () => reporting(() => predict(models[chooser.selectedIndex], made)),
    field("Model", chooser),
    field("Images", files("file")),
    views,
    element("div", { className: "row" }, field("The defect's column", text("pixel_x")), field("Its row", text("pixel_y"))),
    element("div", { className: "row" }, TRACE.map((name) => field(name, text(name)))),
    element("button", {}, "Classify"),
  );
  showViews();
  replace($("form"), made);
}

$("access").onsubmit = (event) => {
  event.preventDefault();
  reporting(start);
};
reporting(start);
