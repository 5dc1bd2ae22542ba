// A data set's view: its defects as tiles, whose labels can be corrected alone or in bulk.

import { button, counted, element, field, fill, form, link, paragraph, percent, replace, section, select } from "../shared/dom.js";
import { adding, deleting, renaming } from "./classes.js";
import { Filters } from "./filters.js";
import { flush, refusals, send } from "./outbox.js";
import { ask, complain, path } from "./server.js";
import { enlarge, tile } from "./tiles.js";

const A_PAGE = 48;
const SEARCH_MILLISECONDS = 1500;

export async function showGallery({ root, name, query, signal, entitle }) {
  entitle(name);
  const at = (...parts) => path("datasets", name, ...parts);
  const selected = new Set();
  let [facts, page, start, asks, undoable] = [null, null, 0, 0, []];
  const filters = new Filters(query, () => {
    start = 0;
    selected.clear();
    complain("");
    return loadPage();
  });
  const [bulk, tiles, pager, classes, storing] = ["bulk", "tiles", "pager", "classes", "storing"].map((id) => element("div", { id }));
  [tiles.className, pager.className] = ["tiles", "row"];
  const side = element("aside", {}, section("Classes", classes, adding(change)), section("Labels", storing, paragraph(link("Label more", `#/label/${name}`))));
  replace(root, element("div", { className: "beside" }, element("div", {}, filters.root, bulk, pager, tiles), side));
  refusals.addEventListener("refused", ({ detail }) => (undoable = undoable.filter((key) => key !== detail)), { signal });

  async function loadPage() {
    const asked = ++asks;
    const found = await ask(at("gallery"), { ...filters.asked, start, count: A_PAGE }).catch((error) => {
      complain(error.message);
      return { total: 0, tiles: [] };
    });
    if (asked !== asks || signal.aborted) return;
    page = found;
    if (start && start >= page.total) return turnTo(Math.max(0, start - A_PAGE));
    render();
    // Tiles must not move under someone who is picking among them.
    const again = () => asked === asks && (selected.size || document.querySelector("dialog") ? setTimeout(again, SEARCH_MILLISECONDS) : loadPage());
    if (page.search?.share < 1 && !page.search.error) setTimeout(again, SEARCH_MILLISECONDS);
  }

  async function loadFacts() {
    facts = await ask(at());
    entitle(facts.title);
    filters.offer(facts);
    render();
  }

  function turnTo(first) {
    start = first;
    return loadPage();
  }

  async function apply(event) {
    const key = send(name, { ...event, opens_the_test_split: filters.isTest });
    if (event.action !== "undo") undoable.push(key);
    complain("");
    await flush();
    await Promise.all([loadFacts(), loadPage()]);
  }

  function change(event) {
    if (event.action !== "add" && event.name === filters.values.class) filters.set("class", null);
    return apply(event);
  }

  function relabelling(text, current, ids, done) {
    const names = [["", "Choose"], ...facts.classes.map((one) => [`=${one.name}`, one.name]), ["=", "(no label)"]];
    const submit = ({ label }) => {
      if (!label || !ids().length) return complain(label ? "Select some images first." : "Choose a class first.");
      const defects = ids();
      done();
      return apply({ action: label === "=" ? "clear" : "label", name: label.slice(1), defects });
    };
    return form(submit, field(text, select({ name: "label", value: current ? `=${current}` : "" }, names)), element("button", { name: "apply" }, "Apply"));
  }

  function correction(card, close) {
    const findAlike = () => {
      close();
      filters.set("like", card.id);
    };
    const made = relabelling("Its label", card.label, () => [card.id], close);
    made.append(button("Find alike", findAlike));
    return made;
  }

  function pick(ids, isWanted) {
    for (const id of ids) selected[isWanted ? "add" : "delete"](id);
    render();
  }

  function galleryTile(one) {
    const [said, confidence] = one.opinion ?? [];
    const opinion = said && said !== one.label ? `\nmodel: ${said}, ${percent(confidence)}` : "";
    return tile(one, {
      caption: `${one.label || "no label"}${opinion}`,
      isPicked: selected.has(one.id),
      onpick: () => pick([one.id], !selected.has(one.id)),
      onenlarge: () => enlarge(name, one.id, { isTest: filters.isTest, correction }),
    });
  }

  function classRow(label, count) {
    const isChosen = filters.values.class === label;
    const parts = [element("span", {}, label || "(no label)"), element("small", {}, count.toLocaleString())];
    const choose = button(parts, () => filters.set("class", isChosen ? null : label), { className: "give", name: `class ${label}`, ariaPressed: String(isChosen) });
    return element("div", { className: "class" }, choose, label && [renaming(label, change), deleting(label, change)]);
  }

  async function store() {
    await flush();
    await ask(at("store"), {});
    undoable = [];
    await loadFacts();
  }

  function render() {
    if (!facts || !page) return;
    const ids = page.tiles.map(({ id }) => id);
    fill(tiles, page.tiles.map((one) => [one.id, one.label, one.opinion, selected.has(one.id)]), () => page.tiles.map(galleryTile));
    fill(bulk, facts.classes.map((one) => one.name), () => relabelling("Label the selected as", "", () => [...selected], () => selected.clear()));
    fill(pager, [start, page.total, page.search, selected.size, ids], () => [
      element("span", { id: "count", role: "status" }, countText(page, start, selected.size)),
      button("Previous", () => turnTo(start - A_PAGE), { name: "previous", disabled: !start }),
      button("Next", () => turnTo(start + A_PAGE), { name: "next", disabled: start + A_PAGE >= page.total }),
      button("Select these", () => pick(ids, true), { name: "these" }),
      button(`Select all ${page.total.toLocaleString()}`, async () => pick(await ask(at("matching"), filters.asked), true), { name: "all" }),
      button("Select none", () => pick([...selected], false), { name: "none" }),
    ]);
    fill(classes, [facts.classes, facts.unlabelled, filters.values.class], () => [
      facts.classes.map((one) => classRow(one.name, one.count)),
      classRow("", facts.unlabelled),
    ]);
    fill(storing, [facts.unstored, undoable], () => [
      paragraph(facts.unstored ? `Jobs will see ${counted(facts.unstored, "changed label")} once you store the labels.` : "Jobs see all of these labels."),
      paragraph(
        button("Undo", () => apply({ action: "undo", to: undoable.pop() }), { name: "undo", disabled: !undoable.length }),
        " ",
        button("Store the labels", store, { name: "store", disabled: !facts.unstored }),
      ),
    ]);
  }

  await flush();
  await Promise.all([loadFacts(), loadPage()]);
}

function countText({ total, tiles, search }, start, selected) {
  const range = total > tiles.length ? `${(start + 1).toLocaleString()} to ${(start + tiles.length).toLocaleString()} of ` : "";
  const progress = search?.share < 1 && `Looked through ${percent(search.share)} so far.`;
  const judge = search && (search.model ? `By the model ${search.model}.` : "By their pixels, as no model is promoted.");
  return [`${range}${counted(total, "defect")}, ${selected.toLocaleString()} selected.`, judge, search?.error || progress].filter(Boolean).join(" ");
}
