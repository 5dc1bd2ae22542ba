// The list of runs, and one run with its progress and logs.

import { button, counted, element, field, fill, link, paragraph, percent, replace, section, select, table, when } from "../shared/dom.js";
import { ask, complain, path, pause, poll, request } from "./server.js";

const A_PAGE = 50;
const SETTINGS_SHOWN = 6;
const POLL_MILLISECONDS = 2000;

export const runLink = (run) => Object.assign(link(run, `#/runs/${run}`), { className: "whole" });

export function scoreText({ score, measure, split }) {
  if (score === null) return null;
  return `${score.toPrecision(4)} ${measure.replaceAll("_", " ")} (${split})`;
}

function statusParts({ status, progress, share, error }) {
  if (status !== "running") return [status, error && element("div", { className: "quiet" }, error.slice(0, 300))];
  const bar = element("progress", { ariaLabel: "Progress", ...(share !== null && { value: share }) });
  return [bar, share !== null && ` ${percent(share)}`, element("div", { className: "quiet" }, progress || "starting")];
}

export function showRuns({ root, signal, entitle }) {
  entitle("Runs");
  const [chosen, asked] = [new Set(), { text: "", order: "", start: 0 }];
  const change = (values) => Object.assign(asked, { start: 0 }, values) && load();
  const search = element("input", { type: "search", placeholder: "name, status or key=value", size: 26, oninput: () => change({ text: search.value }) });
  const order = select({ onchange: () => change({ order: order.value }) }, [["", "newest"], ["score", "highest score"]]);
  const compare = () => {
    if (chosen.size < 2) return complain("Tick two runs or more to compare them.");
    location.hash = `#/compare?${new URLSearchParams([...chosen].map((run) => ["run", run]))}`;
  };
  const [pager, list] = [element("div", { className: "row" }), element("div", { id: "runs" })];
  replace(root, element("div", { className: "row" }, field("Find", search), field("Sort by", order), button("Compare", compare), pager), list);

  function row(run) {
    const onchange = ({ target }) => chosen[target.checked ? "add" : "delete"](run.run);
    const settings = Object.entries(run.settings);
    return [
      element("input", { type: "checkbox", name: run.run, ariaLabel: `Compare ${run.run}`, checked: chosen.has(run.run), onchange }),
      Object.assign(runLink(run.run), { name: `open ${run.run}` }),
      run.dataset,
      when(run.created),
      statusParts(run),
      scoreText(run),
      [
        settings.slice(0, SETTINGS_SHOWN).map((pair) => element("span", { className: "chip" }, pair.join("=").slice(0, 60))),
        settings.length > SETTINGS_SHOWN && `and ${settings.length - SETTINGS_SHOWN} more`,
      ],
    ];
  }

  async function load() {
    const address = `runs?${new URLSearchParams(asked)}`;
    const { total, runs } = await ask(address);
    if (address !== `runs?${new URLSearchParams(asked)}`) return;
    const header = ["", "Run", "Data set", "Started", "Status", "Score", "Unlike most of its kind"];
    fill(list, runs, () => (total ? table(header, runs.map(row)) : paragraph("There are no such runs.")));
    fill(pager, [total, asked.start], () => [
      counted(total, "run"),
      button("Previous", () => change({ start: asked.start - A_PAGE }), { name: "previous", disabled: !asked.start }),
      button("Next", () => change({ start: asked.start + A_PAGE }), { name: "next", disabled: asked.start + A_PAGE >= total }),
    ]);
  }
  poll(signal, load, () => pause(POLL_MILLISECONDS));
}

// A link cannot carry the key, so behind one the report is saved as a file.
async function openReport(name) {
  const address = path("runs", name, "report");
  if (!sessionStorage.accessKey) return open(`api/${address}`);
  const href = URL.createObjectURL(await (await request(address)).blob());
  element("a", { href, download: `${name}.html` }).click();
}

export function showRun({ root, name, signal, entitle }) {
  entitle(name);
  const [summary, chooser, details] = [element("div"), element("p"), element("div")];
  const log = element("pre", { id: "log", tabIndex: 0, hidden: true });
  replace(root, summary, section("Logs", chooser, log), details);

  async function loadLog() {
    const file = chooser.querySelector("select")?.value;
    const text = file && (await ask(path("runs", name, "logs", file))).text;
    log.hidden = !file;
    if (!file || text === log.textContent) return;
    const isAtTheEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 2;
    log.textContent = text;
    if (isAtTheEnd) log.scrollTop = log.scrollHeight;
  }

  async function load() {
    const run = await ask(path("runs", name));
    const hasReport = run.status === "finished" || run.kind === "sweep";
    fill(summary, [run.status, run.progress, run.share, run.verdict], () => [
      paragraph(`${run.kind} on `, link(run.dataset, `#/datasets/${run.dataset}`), `, started ${when(run.created)}.`),
      element("div", { id: "status" }, statusParts({ ...run, error: null })),
      run.error && element("p", { className: "alarm" }, run.error),
      element("div", { id: "notes" }, run.verdict.map((sentence) => paragraph(sentence))),
      hasReport && paragraph(button("Open the report", () => openReport(name), { name: "report" })),
    ]);
    const value = chooser.querySelector("select")?.value ?? run.logs.at(-1);
    const files = run.logs.map((file) => [file]);
    fill(chooser, run.logs, () => (files.length ? field("File", select({ name: "log", value, onchange: loadLog }, files)) : "No worker has printed anything."));
    const units = run.units.map((unit) => [unit.name, unit.seconds.toFixed(0), unit.validation_score?.toPrecision(4)]);
    fill(details, units, () => [
      section("Finished units", table(["Unit", "Seconds", "Validation score"], units)),
      section("Settings", table(["Key", "Value"], Object.entries(run.settings))),
    ]);
    await loadLog();
    return run.status;
  }

  let status;
  poll(signal, async () => (status = await load()), () => pause(status === "running" ? POLL_MILLISECONDS : 10 * POLL_MILLISECONDS));
}
