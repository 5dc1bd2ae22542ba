// The controls that change a data set's classes. `change` takes the event to send.

import { $, button, element, form } from "../shared/dom.js";

export function renaming(name, change) {
  const rename = () => {
    const to = prompt(`Rename "${name}" to what? Another class's name merges the two.`, name)?.trim();
    if (to && to !== name) change({ action: "rename", name, to });
  };
  return button("Rename", rename, { className: "small", name: `rename ${name}`, ariaLabel: `Rename or merge ${name}` });
}

export function deleting(name, change) {
  const remove = () => {
    if (confirm(`Delete the class "${name}"? Its images lose their label, in every split.`)) change({ action: "delete", name });
  };
  return button("Delete", remove, { className: "small", ariaLabel: `Delete ${name}` });
}

// The field keeps the focus, so that the next name is never taken for the labelling keys.
export function adding(change) {
  const input = element("input", { id: "new-class", name: "name", maxLength: 200, placeholder: "New class", ariaLabel: "New class", autocomplete: "off" });
  input.addEventListener("keydown", ({ key }) => key === "Escape" && $("title").focus());
  const add = ({ name }) => {
    input.value = "";
    if (!name.trim()) return $("title").focus();
    change({ action: "add", name: name.trim() });
    input.focus();
  };
  return form(add, input, element("button", {}, "Add"));
}
