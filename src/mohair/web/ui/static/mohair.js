// Keeps a page current by fetching it again and patching what changed. Every page works without this.

const EVERY_MS = 1000;
const SLOWEST_MS = 10_000;
const PATIENCE_MS = 4000;
const MOST_PATIENCE_MS = 32_000;
const TYPING_MS = 150;

const main = document.querySelector("main");
const live = document.getElementById("live");
const stale = document.getElementById("stale");
let paused = false;
let timer;
let request;
let patience = PATIENCE_MS;
let lastTook = 0;
let drawnAt = new Date();

const atEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 8;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Nodes are kept where they can be, and with them focus, scrolling, what is typed and an open dialog.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const follows = old.matches("[data-follow]");
  if (follows && (!atEnd(old) || isSelected(old))) return; // Somebody is reading it.
  if (old === document.activeElement && old.matches("input, select")) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.matches("input") && old.value !== fresh.value) old.value = fresh.value;
  patchChildren(old, fresh);
  if (follows) old.scrollTop = old.scrollHeight;
}

function patchChildren(old, fresh) {
  const key = (node) => node.getAttribute?.("id");
  const wanted = new Set([...fresh.children].map(key));
  const named = new Map();
  for (const child of [...old.children].filter(key)) {
    if (wanted.has(key(child))) named.set(key(child), child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = key(child) ? named.get(key(child)) : next && !key(next) && next;
    if (match && match.nodeName === child.nodeName) {
      while (next && next !== match && !key(next)) {
        next = next.nextSibling;
        (next ? next.previousSibling : old.lastChild).remove();
      }
      if (match === next) next = next.nextSibling;
      else old.insertBefore(match, next);
      patch(match, child);
    } else {
      old.insertBefore(child, next);
      if (child.nodeType === Node.ELEMENT_NODE) showEnds(child);
    }
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

function showEnds(within) {
  for (const log of within.querySelectorAll("[data-follow]")) log.scrollTop = log.scrollHeight;
}

function showState() {
  const state = paused ? "Paused" : stale.hidden ? "Live" : "Stale";
  live.textContent = state;
  live.className = state.toLowerCase();
  live.hidden = Boolean(main.querySelector("[data-still]"));
}

function markStale(isStale) {
  stale.querySelector("time").textContent = drawnAt.toLocaleTimeString();
  stale.hidden = !isStale;
  showState();
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const began = performance.now();
  const timers = [setTimeout(markStale, PATIENCE_MS, true), setTimeout(() => mine.abort(), patience)];
  const reply = await fetch(location.href, { headers: { accept: "text/html" }, signal: mine.signal }).catch(() => null);
  const text = await reply?.text().catch(() => null);
  timers.forEach(clearTimeout);
  if (mine !== request) return;
  if (reply?.redirected) return location.replace(reply.url); // To sign in again.
  const page = text && reply.status < 500 && new DOMParser().parseFromString(text, "text/html");
  if (!page || !page.querySelector("main")) {
    markStale(true);
    if (mine.signal.aborted) patience = Math.min(2 * patience, MOST_PATIENCE_MS); // It may only be slow.
    return schedule(mine.signal.aborted ? 0 : EVERY_MS);
  }
  document.title = page.title;
  patchChildren(main, page.querySelector("main"));
  drawnAt = new Date();
  markStale(false);
  // A page that is slow to draw twice in a row is asked for less often, so that looking at a cluster does not load it.
  const took = performance.now() - began;
  schedule(Math.min(Math.max(EVERY_MS, 10 * Math.min(took, lastTook)), SLOWEST_MS));
  patience = Math.max(PATIENCE_MS, 2 * took);
  lastTook = took;
}

function schedule(delay) {
  clearTimeout(timer);
  if (!paused && !document.hidden && !main.querySelector("[data-still]")) timer = setTimeout(refresh, delay);
}

function show(url) {
  history.replaceState(null, "", url);
  return refresh();
}

let typing;
main.addEventListener("input", ({ target: { form } }) => {
  if (form.method !== "get" || !form.checkValidity()) return; // What is posted, such as a token, stays out of the address.
  clearTimeout(typing);
  const filled = [...new FormData(form)].filter(([, value]) => value);
  typing = setTimeout(() => show(`${location.pathname}${filled.length ? "?" : ""}${new URLSearchParams(filled)}`), TYPING_MS);
});

main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-in-place], [data-in-place] a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { pathname, search, hash } = link;
  history.pushState(null, "", pathname + search);
  await refresh();
  document.getElementById(hash.slice(1))?.scrollIntoView({ block: "nearest" });
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  const search = document.getElementById("search");
  if (search) search.select();
  else location.assign("/cluster/apps#search");
});

// A cookie goes to every port of a host, and this origin's storage to none. So signing in and killing both show a key from there.
main.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "post") formData.set("key", (localStorage.mohairKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-")));
});

live.addEventListener("click", () => {
  paused = !paused;
  showState();
  schedule(0);
});

addEventListener("popstate", refresh);
document.addEventListener("visibilitychange", () => schedule(0));

showState();
showEnds(main);
schedule(EVERY_MS);
