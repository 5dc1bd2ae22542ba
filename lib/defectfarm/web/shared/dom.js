// Builds pages from values. Users' text only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...shown(children));
  return made;
}

export const replace = (parent, ...children) => parent.replaceChildren(...shown(children));
const shown = (children) => children.flat(2).filter((child) => child || child === 0);

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, text);
export const link = (text, href) => element("a", { href }, text);
export const field = (text, control) => element("label", {}, `${text} `, control);
export const paragraph = (...parts) => element("p", {}, ...parts);
export const section = (title, ...parts) => element("section", {}, element("h2", {}, title), ...parts);

export function select(properties, options) {
  const made = element("select", {}, options.map(([value, text]) => new Option(text ?? value, value)));
  return Object.assign(made, properties);
}

export function form(onsubmit, ...parts) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit(Object.fromEntries(new FormData(event.target)), event.target);
  };
  return element("form", { onsubmit: submit, noValidate: true }, ...parts);
}

export function table(header, rows) {
  const cell = (value) => element("td", {}, value ?? "–");
  const heads = header.map((name) => (name ? element("th", { scope: "col" }, name) : element("td")));
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, heads)),
    element("tbody", {}, rows.map((row) => element("tr", {}, row.map(cell)))),
  );
}

export const picture = ({ address, caption }) =>
  element("figure", { className: "chart" }, element("img", { src: address, alt: caption }), element("figcaption", {}, caption));

// Rebuilding a part only when it has changed keeps the focus, and keeps a click from missing.
export function fill(parent, state, children) {
  const text = JSON.stringify(state);
  if (parent.state === text) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  parent.state = text;
  replace(parent, children());
  if (focused) [...parent.querySelectorAll("[name]")].find((part) => part.name === focused)?.focus();
}

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const when = (time) => time && new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
