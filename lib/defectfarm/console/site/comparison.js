// Several runs side by side.

import { element, paragraph, picture, replace, section, table } from "../shared/dom.js";
import { runLink, scoreText } from "./runs.js";
import { ask } from "./server.js";

export async function showComparison({ root, query, entitle }) {
  entitle("Comparing runs");
  const { runs, settings } = await ask(`comparison?${query}`);
  const rows = [
    ["status", ...runs.map(({ status }) => status)],
    ["score", ...runs.map(scoreText)],
    ...Object.entries(settings).map(([key, values]) => [key, ...values]),
  ];
  const curves = element("div", { id: "curves" }, "Drawing.");
  replace(
    root,
    section("Scores, and the settings that differ", table(["", ...runs.map(({ run }) => runLink(run))], rows)),
    section("Curves", curves),
    section("Verdicts", table(["Run", "Verdict"], runs.map(({ run, verdict }) => [runLink(run), verdict[0]]))),
  );
  const pictures = await ask(`curves?${query}`);
  replace(curves, pictures.length ? pictures.map(picture) : paragraph("Only finished simulations, sweeps and generators have curves."));
}
