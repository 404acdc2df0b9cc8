"use strict";
const EVERY_MS = 2000, PATIENCE_MS = 8000;

// Changes only what differs, so that scrolling, focus and a selection stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of fresh.attributes) old.setAttribute(name, value);
  const before = [...old.childNodes], after = [...fresh.childNodes];
  after.forEach((child, index) => index < before.length ? update(before[index], child) : old.append(child));
  before.slice(after.length).forEach(child => child.remove());
}

async function refresh() {
  const here = location.origin + location.pathname + location.search;
  const response = await fetch(here, {signal: AbortSignal.timeout(PATIENCE_MS)});
  const page = new DOMParser().parseFromString(response.ok ? await response.text() : "", "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) throw new Error("something else answered, such as a proxy");
  if (page.documentElement.dataset.version !== document.documentElement.dataset.version) location.reload();
  update(document.getElementById("live"), fresh);
  document.title = page.title;
}

async function keepRefreshing() {
  if (!document.hidden) {
    const answered = await refresh().then(() => true, () => false);
    document.getElementById("lost").hidden = answered;
    if (!answered) Object.assign(document.getElementById("state"), {className: "pill bad", textContent: "No answer"});
  }
  setTimeout(keepRefreshing, EVERY_MS);
}

// A proxy may serve the page at its prefix with no slash after it.
for (const link of document.querySelectorAll("footer a")) {
  link.pathname = location.pathname.replace(/\/?$/, "/") + link.getAttribute("href");
}
setTimeout(keepRefreshing, EVERY_MS);
