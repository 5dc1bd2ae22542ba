// Answers on their way to the server. The browser's storage keeps them through a reload.

import { $, counted } from "../shared/dom.js";
import { ask, complain, path, site, user } from "./server.js";

const PREFIX = "defectfarm answer ";
const waiting = [];
let sending = null;
let sent = 0;

export const refusals = new EventTarget();
export const unsent = () => waiting.length;
export const randomKey = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (n) => n.toString(16).padStart(2, "0")).join("");

export function recover() {
  const slots = Object.keys(localStorage).filter((slot) => slot.startsWith(PREFIX));
  const kept = slots.sort().map((slot) => ({ slot, ...JSON.parse(localStorage[slot]) }));
  waiting.push(...kept.filter(({ workspace }) => workspace === site.workspace));
  if (kept.length > waiting.length) {
    complain(`This browser keeps ${counted(kept.length - waiting.length, "answer")} for another workspace. Start the console there to save them.`);
  }
  showState();
}

export function send(dataset, told) {
  const event = { ...told, key: randomKey(), by: user() };
  const slot = `${PREFIX}${Date.now()} ${String(sent++).padStart(9, "0")} ${event.key}`;
  localStorage[slot] = JSON.stringify({ workspace: site.workspace, dataset, event });
  waiting.push({ slot, dataset, event });
  showState();
  return event.key;
}

// In order and one at a time, since an answer may depend on the one before it.
export const flush = () => (sending ??= sendAll().finally(() => (sending = null)));

async function sendAll() {
  while (waiting.length) {
    const [entry] = waiting;
    try {
      await ask(path("datasets", entry.dataset, "events"), entry.event);
    } catch (error) {
      if (!error.isFinal) throw error;
      waiting.filter(({ event }) => event.action === "undo" && event.to === entry.event.key).forEach(forget);
      complain(`Not saved: ${error.message}`);
      refusals.dispatchEvent(new CustomEvent("refused", { detail: entry.event.key }));
    }
    forget(entry);
  }
}

function forget(entry) {
  waiting.splice(waiting.indexOf(entry), 1);
  localStorage.removeItem(entry.slot);
  showState();
}

function showState() {
  $("saved").textContent = waiting.length ? `Saving ${waiting.length}` : "All saved";
}
