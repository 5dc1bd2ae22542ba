// The gallery's filters. They live in the address, so that a view can be bookmarked.

import { button, element, field, select } from "../shared/dom.js";

const SPLITS = [["open", "train and validation"], ["train"], ["validation"], ["test", "test (sealed)"]];
const OPENING = "Open the test split? Choices that you make after seeing it flatter your test scores. No model's answer is shown there.";

export class Filters {
  #lists = Object.fromEntries(["lots", "wafers", "labellers"].map((id) => [id, element("datalist", { id })]));
  #like = button("Stop sorting by likeness", () => this.set("like", null));
  root = element("div", { className: "row", role: "search" });

  constructor(query, onchange) {
    this.values = Object.fromEntries(query);
    if (this.isTest && !confirm(OPENING)) delete this.values.split;
    this.onchange = onchange;
    const input = (name, properties, list) => {
      const made = element("input", { name, size: 9, value: this.values[name] ?? "", ...properties });
      made.onchange = () => this.set(name, (made.type === "checkbox" ? made.checked : made.value.trim()) || null);
      if (list) made.setAttribute("list", list);
      return made;
    };
    this.split = select({ name: "split", value: this.values.split ?? "open", onchange: () => this.#chooseSplit() }, SPLITS);
    this.disagrees = input("disagrees", { type: "checkbox" });
    this.root.append(
      field("Split", this.split),
      field("Lot", input("lot", {}, "lots")),
      field("Wafer", input("wafer", {}, "wafers")),
      field("Labeller", input("labeller", {}, "labellers")),
      field("Labelled from", input("since", { type: "datetime-local" })),
      field("until", input("until", { type: "datetime-local" })),
      field("The model disagrees", this.disagrees),
      this.#like,
      ...Object.values(this.#lists),
    );
    this.#render();
  }

  get isTest() {
    return this.values.split === "test";
  }

  // The browser's clock says what a typed time means.
  get asked() {
    const time = (name) => this.values[name] && new Date(this.values[name]).toISOString();
    return { ...this.values, since: time("since"), until: time("until") };
  }

  offer(facts) {
    for (const [id, list] of Object.entries(this.#lists)) list.replaceChildren(...facts[id].map((name) => new Option(name)));
  }

  set(name, value) {
    if (value === null) delete this.values[name];
    else this.values[name] = value;
    history.replaceState(null, "", `${location.hash.split("?")[0]}?${new URLSearchParams(this.values)}`);
    this.#render();
    this.onchange();
  }

  #chooseSplit() {
    const opensTest = this.split.value === "test";
    if (opensTest && !confirm(OPENING)) return void (this.split.value = this.values.split ?? "open");
    if (opensTest) delete this.values.disagrees;
    if (opensTest || this.isTest) delete this.values.like;
    this.set("split", this.split.value);
  }

  #render() {
    Object.assign(this.disagrees, { checked: Boolean(this.values.disagrees), disabled: this.isTest });
    this.#like.hidden = !this.values.like;
  }
}
