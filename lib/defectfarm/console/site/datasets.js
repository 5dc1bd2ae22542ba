// The list of data sets.

import { link, paragraph, replace, table, when } from "../shared/dom.js";
import { ask } from "./server.js";

export async function showDatasets({ root, entitle }) {
  entitle("Data sets");
  const rows = (await ask("datasets")).map(({ name, rows: count, classes, synthetic, created }) => [
    [link(name, `#/datasets/${name}`), synthetic && " (synthetic)"],
    count.toLocaleString(),
    classes.join(", "),
    when(created),
    Object.assign(link("Label", `#/label/${name}`), { ariaLabel: `Label ${name}` }),
  ]);
  const header = ["Data set", "Defects", "Classes", "Changed", ""];
  replace(root, rows.length ? table(header, rows) : paragraph("There are no data sets yet. `defectfarm import` adds one."));
}
