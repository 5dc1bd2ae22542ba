// Opens the view that the address names.

import { $, element, replace } from "../shared/dom.js";
import { showComparison } from "./comparison.js";
import { showDatasets } from "./datasets.js";
import { showGallery } from "./gallery.js";
import { showLabelling } from "./labelling.js";
import { showModel, showModels } from "./models.js";
import { flush, recover } from "./outbox.js";
import { showRun, showRuns } from "./runs.js";
import { ask, complain, pause, poll, site } from "./server.js";

const LISTS = { datasets: showDatasets, runs: showRuns, models: showModels, compare: showComparison };
const ENTRIES = { datasets: showGallery, label: showLabelling, runs: showRun, models: showModel };
const MENU = { label: "datasets", compare: "runs" };
let leaving = new AbortController();

async function route() {
  const address = new URL(location.hash.slice(1), location.origin);
  const [kind, name] = address.pathname.slice(1).split("/").map(decodeURIComponent);
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const entry of document.querySelectorAll("nav a")) {
    entry.ariaCurrent = entry.hash === `#/${MENU[kind] ?? kind}` ? "page" : null;
  }
  // A view that has been left draws into a part that is no longer on the page.
  const root = element("div", { className: "view" });
  replace($("view"), root);
  $("title").focus();
  const entitle = (text) => signal.aborted || (document.title = $("title").textContent = text);
  const show = (name ? ENTRIES[kind] : LISTS[kind]) ?? showDatasets;
  await show({ root, name, query: address.searchParams, signal, entitle });
}

async function start() {
  const isFirst = !site.workspace;
  Object.assign(site, await ask("site"));
  $("by").placeholder = site.user;
  complain("");
  if (isFirst) {
    recover();
    poll(new AbortController().signal, flush, () => pause(1000));
    addEventListener("hashchange", () => {
      complain("");
      route();
    });
  }
  if (!location.hash) history.replaceState(null, "", site.labelled ? `#/label/${site.labelled}` : "#/datasets");
  await route();
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  complain(event.reason.message);
});

// After a click, Enter must mean what it did before, and not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), true);

$("by").value = localStorage.by ?? "";
$("by").onchange = () => (localStorage.by = $("by").value);
$("by").addEventListener("keydown", ({ key }) => ["Enter", "Escape"].includes(key) && $("title").focus());
$("access").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.accessKey = $("key").value.trim();
  $("key").value = "";
  start();
};
start();
