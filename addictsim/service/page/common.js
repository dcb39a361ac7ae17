"use strict";
// What both pages need: elements, and calls with the token. Text reaches a page only as text nodes.

const $ = (id) => document.getElementById(id);
const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const fill = (node, ...children) => node.replaceChildren(...present(children));
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** An element. A function among the attributes is a handler, and what is false or null is left out. */
function make(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "line", "circle", "text"].includes(tag);
  const node = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  fill(node, children);
  return node;
}

/** Give a list its [value, label] pairs. It keeps its choice if that is still among them. */
function setOptions(list, pairs) {
  const chosen = list.value;
  fill(list, pairs.map(([value, label]) => new Option(label ?? value, value)));
  if (pairs.some(([value]) => value === chosen)) list.value = chosen;
}

/** Change a text only if it differs, as a screen reader announces every change. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** The service said no. Any other error of a call may pass, and is worth another try. */
class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// The token lasts as long as the tab, so that a reload keeps it. It is never in an address.
const TOKEN = "addictsim-token";
let token = "", signingIn = null;

function keepToken(given) {
  try {
    if (given !== undefined) sessionStorage.setItem(TOKEN, (token = given));
    token = sessionStorage.getItem(TOKEN) ?? "";
  } catch {
    token = given ?? ""; // the browser blocks storage
  }
  $("forget").hidden = !token;
}

function askForToken() {
  signingIn ??= new Promise((resume) => {
    $("login-error").textContent = token ? "That is not the service's token. Ask whoever runs the service." : "";
    keepToken("");
    $("login").hidden = false;
    $("token").focus();
    $("login").onsubmit = (event) => {
      event.preventDefault();
      keepToken($("token").value.trim());
      $("login").reset();
      $("login").hidden = true;
      signingIn = null;
      resume();
    };
  });
  return signingIn;
}

/** The service's response, once it has accepted the token. */
async function send(path, { method = "GET", body, headers, seconds = 30 } = {}) {
  for (;;) {
    const sent = token, bytes = String.fromCharCode(...new TextEncoder().encode(sent));
    const response = await fetch(path, {
      method,
      body,
      headers: { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${bytes}` }), ...headers },
      cache: "no-store",
      signal: AbortSignal.timeout(1000 * seconds),
    }).catch(() => Promise.reject(new Error("The service cannot be reached.")));
    if (response.status !== 401) return response;
    if (sent === token) await askForToken();
  }
}

/** The service's JSON answer. */
async function call(path, options) {
  const response = await send(path, options), content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  if (response.status === 429) throw new Error("The service has no room for more work just now.");
  // Ray answers a 404 of its own, with no detail, while the service starts.
  if (response.status < 500 && typeof content?.detail === "string") throw new Refusal(response.status, content.detail);
  throw new Error(response.ok ? "The connection dropped." : `The service is starting or has failed (HTTP ${response.status}).`);
}

keepToken();
$("forget").onclick = () => {
  keepToken("");
  location.reload();
};
