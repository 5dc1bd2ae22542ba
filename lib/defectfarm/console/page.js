// The next cards are fetched ahead and answers are sent behind, so a key never waits for either.
// Users' text is only ever set as textContent.

const CLASS_KEYS = "1234567890abcdefhijklmnopqrtvwxyz";
const CARDS_AHEAD = 8;
const GRID_SIZE = 24;
const POLL_MILLISECONDS = 1000;

const $ = (id) => document.getElementById(id);
const randomKey = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (n) => n.toString(16).padStart(2, "0")).join("");
const percent = (share) => `${Math.round(100 * share)}%`;

const tab = randomKey();
const outbox = []; // events that the server has not yet acknowledged
const history = []; // what can be undone
let cards = [];
let status = null;
let gridClass = null;
let gridIsDue = false;
let mode = 0; // counts changes of view, so that a late reply for another view is dropped
let zoom = 1;
let isExhausted = false;
let wake = () => {};

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function request(path, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.key ?? ""}` };
  const reply = await fetch(`api/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  $("access").hidden = reply.status !== 401;
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({ error: reply.statusText }));
  throw Object.assign(new Error(error), { isFinal: reply.status < 500 && reply.status !== 401 });
}

function complain(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

// One request at a time, answers first, so that the server never hands back an answered card.
async function keepInStep() {
  let isCutOff = false;
  for (;;) {
    try {
      while (outbox.length) await sendOldest();
      await fetchCards();
      if (isCutOff) complain("");
      isCutOff = false;
    } catch (error) {
      isCutOff = true;
      complain(error instanceof TypeError ? "The server cannot be reached. Keep this page open: it will send your answers." : error.message);
    }
    render();
    if (isCutOff || !(outbox.length || gridIsDue)) {
      await new Promise((resolve) => setTimeout((wake = resolve), POLL_MILLISECONDS));
    }
  }
}

async function sendOldest() {
  try {
    await request("events", outbox[0]);
  } catch (error) {
    if (!error.isFinal) throw error;
    complain(`Not saved: ${error.message}`);
  }
  outbox.shift();
}

async function fetchCards() {
  const asked = mode;
  const count = gridClass === null ? Math.max(0, CARDS_AHEAD - cards.length) : gridIsDue || !cards.length ? GRID_SIZE : 0;
  const wish = { tab, held: cards.map((card) => card.id), advice: status?.advice ?? -1, count, suggested: gridClass };
  const reply = await (await request("cards", wish)).json();
  if (outbox.some((event) => ["add", "rename"].includes(event.action))) return;
  status = reply.status;
  if (asked !== mode) return;
  // The suggestion must not change under a finger that is about to accept it.
  for (const fresh of reply.renewed) {
    const card = cards.find((held, place) => held.id === fresh.id && (place || !held.suggestion));
    if (card) Object.assign(card, fresh);
  }
  cards.push(...reply.new.filter((fresh) => !cards.some((held) => held.id === fresh.id)));
  if (gridClass === null) cards.forEach(loadFrame);
  isExhausted = count > 0 && !reply.new.length;
  gridIsDue = false;
}

function loadFrame(card) {
  card.loading ??= request(`frames/${card.id}`)
    .then(async (reply) => (card.frame = await createImageBitmap(await reply.blob())))
    .then(() => card === cards[0] && drawFrame(card), () => (card.loading = null));
}

function act(event, answered = []) {
  const key = randomKey();
  outbox.push({ ...event, key, by: $("by").value.trim() || status.user, defects: answered.map((card) => card.id) });
  // A frame is large, and can be fetched again.
  if (event.action !== "undo") history.push({ key, gridClass, cards: answered.map((card) => ({ ...card, frame: null, loading: null })) });
  cards = cards.filter((card) => !answered.includes(card));
  complain("");
  render();
  wake();
}

function give(name) {
  if (gridClass !== null) return showGrid(name);
  if (cards.length) act({ action: "label", name }, [cards[0]]);
}

function accept() {
  if (gridClass === null) return cards[0]?.suggestion && give(cards[0].suggestion[0]);
  const [chosen, others] = [cards.filter((card) => !card.isOff), cards.filter((card) => card.isOff)];
  if (chosen.length) act({ action: "label", name: gridClass }, chosen);
  // Those that were turned down are the model's mistakes, so they are asked one by one.
  showGrid(others.length ? null : gridClass, others);
}

function skip() {
  if (gridClass === null && cards.length) act({ action: "skip" }, [cards[0]]);
}

function undo() {
  const last = history.pop();
  if (!last) return;
  if (last.cards.length) {
    const rest = last.gridClass === null && gridClass === null ? cards : [];
    showGrid(last.gridClass, [...last.cards, ...rest]);
  }
  act({ action: "undo", to: last.key });
}

function showGrid(name, held = []) {
  [gridClass, cards, gridIsDue, isExhausted] = [name, held, name !== null && !held.length, false];
  mode += 1;
  render();
  wake();
}

function toggleGrid() {
  showGrid(gridClass === null ? (cards[0]?.suggestion?.[0] ?? status.classes[0]?.name ?? null) : null);
}

function rename(name) {
  const to = prompt(`Rename "${name}" to what? Another class's name merges the two.`, name)?.trim();
  if (!to || to === name) return;
  act({ action: "rename", name, to });
  showGrid(null);
}

function setZoom(factor) {
  zoom = Math.min(16, Math.max(1 / 16, zoom * factor));
  if (cards.length) drawFrame(cards[0]);
}

function drawFrame(card) {
  const canvas = $("frame");
  const pen = canvas.getContext("2d");
  pen.reset();
  if (!card.frame) return;
  const { left, top, width, height } = card.window;
  const whole = Math.max(card.frame.width, card.frame.height);
  const scale = (zoom * canvas.width) / Math.min(3 * Math.max(width, height), Math.max(whole, width));
  pen.translate(canvas.width / 2, canvas.height / 2);
  pen.scale(scale, scale);
  pen.translate(-left - width / 2, -top - height / 2);
  pen.imageSmoothingEnabled = scale < 1;
  pen.drawImage(card.frame, 0, 0);
  Object.assign(pen, { strokeStyle: "#e07b00", lineWidth: 3 / scale }).strokeRect(left, top, width, height);
}

// Rebuilding a part only when it has changed keeps a click from landing on a vanished button.
function fill(id, state, children) {
  const text = JSON.stringify(state);
  if ($(id).state !== text) Object.assign($(id), { state: text }).replaceChildren(...children());
}

function renderCard(card) {
  const hint = card.suggestion && `The model suggests ${card.suggestion[0]} (${percent(card.suggestion[1])}); Enter accepts.`;
  $("purpose").dataset.purpose = card.purpose;
  $("purpose").textContent = {
    query: hint || "There is no suggestion yet. Press a class's key.",
    review: `From the review queue. ${hint ?? ""}`,
    audit: "An audit of an answer that was accepted. It measures the model, so there is no suggestion.",
    check: "A random check. It measures the model and never trains it, so there is no suggestion.",
    "second look": `A second look: this was labelled ${card.label}. ${hint ?? ""}`,
  }[card.purpose];
  if ($("crop").dataset.id !== card.id) Object.assign($("crop"), { src: card.crop }).dataset.id = card.id;
  $("name").textContent = card.name;
  fill("further", card.id, () =>
    card.views.map(({ name, crop }) => element("figure", {}, element("img", { src: crop, alt: `The view ${name}` }), element("figcaption", {}, name))));
  drawFrame(card);
  $("wafer").hidden = !card.map;
  if (card.map) [$("map").src, $("wafer-name").textContent] = [card.map.picture, `Wafer ${card.map.wafer}`];
  $("alike").hidden = !card.similar.length;
  fill("similar", card.similar, () =>
    card.similar.map(({ crop, label }) => element("figure", {}, element("img", { src: crop, alt: "" }), element("figcaption", {}, label))));
}

function renderGrid() {
  const names = status.classes.map(({ name }) => name);
  fill("grid-class", [names, gridClass], () => names.map((name) => new Option(name, name, false, name === gridClass)));
  const tile = (card) => {
    const onclick = () => { card.isOff = !card.isOff; render(); };
    return element("button", { onclick, ariaPressed: String(!card.isOff) }, element("img", { src: card.crop, alt: card.name }));
  };
  fill("grid", [mode, isExhausted, cards.map((card) => [card.id, card.isOff])], () =>
    isExhausted && !cards.length ? ["The model has none to offer yet."] : cards.map(tile));
  $("confirm").textContent = `Confirm ${cards.filter((card) => !card.isOff).length} (Enter)`;
}

function renderStatus(suggested) {
  document.title = $("dataset").textContent = `Labelling ${status.dataset}`;
  $("by").placeholder = status.user;
  fill("classes", [status.classes, suggested], () => status.classes.map(({ name, count }, place) => {
    const className = `give ${name === suggested ? "suggested" : ""}`;
    const parts = [element("kbd", {}, CLASS_KEYS[place] ?? " "), name, element("small", {}, count)];
    return element("div", { className: "class" },
      element("button", { className, onclick: () => give(name) }, ...parts),
      element("button", { className: "rename", onclick: () => rename(name), ariaLabel: `Rename or merge ${name}` }, "Rename"));
  }));
  const { accuracy } = status;
  $("progress").textContent = `${status.labelled.toLocaleString()} labelled, ${status.left.toLocaleString()} left.`;
  $("accuracy").textContent = accuracy
    ? `Accuracy is about ${percent(accuracy.mean)} (${percent(accuracy.low)} to ${percent(accuracy.high)}), from ${accuracy.checks} random checks.`
    : status.has_checks ? "Accuracy appears after a few random checks." : "There is no validation split to estimate accuracy on.";
  $("advice").className = status.stop ? "stop" : "";
  $("advice").textContent = status.stop ? "You can stop: new labels hardly change the model's answers." : status.model ? "More labels are still improving the model." : "";
  $("learner").textContent = `${status.model && `${status.model}, from ${status.trained_on} labels.`} ${status.because} ${status.activity}`;
  Object.assign($("unskip"), { hidden: !status.skipped, textContent: `Show ${status.skipped} skipped again` });
  $("finish").disabled = status.finishing || outbox.length > 0;
  $("run").textContent = status.finishing ? "Training. You can go on labelling." : status.run ? `To use the model: defectfarm promote ${status.run} --as NAME` : "";
}

function render() {
  $("saved").textContent = outbox.length ? `Saving ${outbox.length}` : status ? "All saved" : "";
  if (!status) return;
  const card = gridClass === null ? cards[0] : undefined;
  [$("one").hidden, $("many").hidden, $("empty").hidden] = [!card, gridClass === null, !!card || gridClass !== null || !isExhausted];
  $("undo").disabled = !history.length;
  if (card) renderCard(card);
  if (gridClass !== null) renderGrid();
  renderStatus(card?.suggestion?.[0]);
}

const SHORTCUTS = { s: skip, u: undo, g: toggleGrid, Enter: accept, "+": () => setZoom(1.5), "=": () => setZoom(1.5), "-": () => setZoom(1 / 1.5) };

addEventListener("keydown", (event) => {
  // A key that is held down would label images that nobody has seen.
  if (!status || event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const name = status.classes[CLASS_KEYS.indexOf(event.key)]?.name;
  const action = name === undefined ? SHORTCUTS[event.key] : () => give(name);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());

function onSubmit(form, input, use) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    use($(input).value.trim());
    Object.assign($(input), { value: "" }).blur();
  };
}
onSubmit("add", "new-class", (name) => name && act({ action: "add", name }));
onSubmit("access", "key", (key) => { sessionStorage.key = key; wake(); });
$("by").value = localStorage.by ?? "";
$("by").onchange = () => { localStorage.by = $("by").value; $("by").blur(); };
$("grid-class").onchange = ({ target }) => { showGrid(target.value); target.blur(); };
$("frame").onwheel = (event) => { event.preventDefault(); setZoom(event.deltaY < 0 ? 1.25 : 0.8); };
$("unskip").onclick = () => act({ action: "unskip" });
$("finish").onclick = () => request("finish", {}).catch((error) => complain(error.message));
Object.entries({ skip, undo, toggle: toggleGrid, confirm: accept }).forEach(([id, action]) => ($(id).onclick = action));
keepInStep();
