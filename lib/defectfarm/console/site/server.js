// Requests to the console's server, and the banner that says what went wrong.

import { $ } from "../shared/dom.js";

export const site = {};
export const path = (...parts) => parts.map(encodeURIComponent).join("/");
export const user = () => $("by").value.trim() || site.user;

export async function request(address, body) {
  const headers = {
    "Content-Type": "application/json",
    Authorization: `Bearer ${sessionStorage.accessKey ?? ""}`,
    ...(site.workspace && { "X-Workspace": site.workspace }),
  };
  const options = { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const reply = await fetch(`api/${address}`, options).catch(() => {
    throw new Error("The server cannot be reached. This browser keeps your answers, and sends them when it is back.");
  });
  $("access").hidden = reply.status !== 401;
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({ error: reply.statusText }));
  const message = reply.status === 401 ? "Enter the key that the console was started with." : error;
  throw Object.assign(new Error(message), { isFinal: reply.status < 500 && reply.status !== 401 });
}

export const ask = async (address, body) => (await request(address, body)).json();

export function complain(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Repeats `step` until the view is left, and takes its complaint back once it works again.
export async function poll(signal, step, wait) {
  let complaint = null;
  while (!signal.aborted) {
    try {
      await step();
      if (complaint === $("error").textContent) complain("");
      complaint = null;
    } catch (error) {
      if (!signal.aborted) complain((complaint = error.message));
    }
    await wait();
  }
}
