// The list of models, and one model's versions and qualification.

import { element, field, form, link, paragraph, percent, replace, section, select, table, when } from "../shared/dom.js";
import { inUse, reviewQueue } from "./model-use.js";
import { runLink } from "./runs.js";
import { ask, complain, path, user } from "./server.js";

const SPLITS = [["validation"], ["test"], ["all"]];

export async function showModels({ root, entitle }) {
  entitle("Models");
  const rows = (await ask("models")).map((model) => [
    link(model.name, `#/models/${model.name}`),
    model.version,
    model.model,
    model.origin.dataset,
    accuracy(model, "validation"),
    percent(model.review.automatic_share),
  ]);
  const header = ["Model", "Version", "Kind", "Data set", "Validation accuracy", "Automatic"];
  replace(root, rows.length ? table(header, rows) : paragraph("There are no models yet. `defectfarm promote` adds one."));
}

const accuracy = ({ scores }, split) => (scores[split]?.accuracy === undefined ? null : percent(scores[split].accuracy, 1));
const reportTable = ({ header, rows }) => table(header, rows.map((row) => row.map((cell) => cell.text ?? cell)));

export async function showModel(view, note = "") {
  const { root, name, entitle } = view;
  entitle(name);
  const model = await ask(path("models", name));
  const standing = (version) => (version === model.version ? "current" : model.standing.includes(version) ? "earlier" : "rolled back");
  const versions = model.versions.toReversed().map((one) => [
    one.version,
    standing(one.version),
    one.model,
    [runLink(one.origin.run), `, ${one.origin.unit}`],
    accuracy(one, "validation"),
    accuracy(one, "test"),
  ]);
  const history = model.history.toReversed().map((change) => [
    when(change.time),
    `${change.command || change.action}${change.forced ? ", forced" : ""}`,
    change.version,
    change.by || null,
    [change.reason, element("div", { className: "quiet" }, change.comparison)],
  ]);
  const changes = element("div", { id: "changes" });
  replace(
    root,
    element("div", { id: "notes", role: "status" }, [note, model.summary, model.speed].map((text) => text && paragraph(text))),
    section("Versions", table(["Version", "Standing", "Kind", "From", "Validation accuracy", "Test accuracy"], versions), changes),
    section("Qualification", qualification(model)),
    inUse(name),
    reviewQueue(name, model.origin.dataset),
    section("History", table(["When", "What", "Version", "Who", "Why"], history)),
  );
  const { runs } = await ask(`runs?${new URLSearchParams({ text: `finished dataset=${model.origin.dataset}` })}`);
  replace(changes, changeForms(model, runs.filter(({ dataset }) => dataset === model.origin.dataset), (text) => showModel(view, text)));
}

// These take up to minutes, so the button says so and cannot be pressed twice.
function slowForm(action, text, ...fields) {
  const go = element("button", {}, text);
  const submit = async (values) => {
    if (go.ariaDisabled) return;
    complain("");
    Object.assign(go, { ariaDisabled: "true", textContent: "Working…" });
    await action(values).finally(() => Object.assign(go, { ariaDisabled: null, textContent: text }));
  };
  return form(submit, ...fields, go);
}

function changeForms(model, runs, done) {
  const decide = (what, values) => ask(path("models", model.name, what), { ...values, by: user(), version: model.version });
  const why = (text) => field(text, element("input", { name: "reason", size: 30 }));
  const promote = async (values) => {
    const { version, comparison } = await decide("promote", values);
    await done(`Version ${version} is now current. ${comparison}`);
  };
  const rollBack = async (values) => done(`Version ${(await decide("rollback", values)).version} is current again.`);
  // Test scores are left out here, since choosing by them would flatter the winner.
  const options = runs.map(({ run }) => [run]);
  const force = field("Even if it is worse", element("input", { type: "checkbox", name: "force" }));
  return [
    runs.length > 0 && slowForm(promote, "Promote", field("Run", select({ name: "run" }, options)), why("Why promote"), force),
    model.standing.length > 1 && slowForm(rollBack, `Roll back to ${model.standing.at(-2)}`, why("Why roll back")),
  ];
}

function qualification(model) {
  const result = element("div", { id: "qualification" });
  if (model.qualification) {
    replace(result, paragraph("On the held-out labels that its thresholds were set on. Brackets hold 95% intervals."), reportTable(model.qualification));
  }
  const block = (one) => (typeof one === "string" ? paragraph(one) : reportTable(one));
  const evaluate = async (values) => {
    const report = await ask("evaluation", { ...values, model: `${model.name}@${model.version}` });
    replace(result, report.verdict.map(block), report.sections.map(({ title, blocks }) => [element("h3", {}, title), blocks.map(block)]));
  };
  const trial = slowForm(
    evaluate,
    "Evaluate",
    field("Data set", element("input", { name: "dataset", value: model.origin.dataset })),
    field("Split", select({ name: "split" }, SPLITS)),
    field("Against", element("input", { name: "against", placeholder: "a model, NAME@VERSION or a run", size: 30 })),
  );
  return [trial, result];
}
