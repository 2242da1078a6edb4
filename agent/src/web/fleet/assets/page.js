// Keeps the page current, copies commands, and adds keys. Every page can be read without it.
"use strict";

// A tab polls, since a browser would allow only six tabs a stream of events each.
const POLL_MS = 500;
const TIMEOUT_MS = 10_000;

let version = "";
let answeredAt = new Date();

// Makes `shown` like `fresh` in place, so that the focus, typed text and the scrolling all stay.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || shown.nodeType !== Node.ELEMENT_NODE) {
    shown.replaceWith(fresh);
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const before = [...shown.childNodes];
  const after = [...fresh.childNodes];
  after.forEach((child, index) => (before[index] ? update(before[index], child) : shown.append(child)));
  for (const child of before.slice(after.length)) child.remove();
}

async function refresh() {
  const headers = version ? { "If-None-Match": version } : {};
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 304) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  update(document.getElementById("current"), page.getElementById("current"));
  version = response.headers.get("ETag");
}

async function poll() {
  if (!document.hidden) {
    const banner = document.getElementById("unreachable");
    try {
      await refresh();
      answeredAt = new Date();
      banner.hidden = true;
    } catch {
      const since = answeredAt.toISOString().replace(/\.\d+/, "");
      const text = `Not live: agent fleet ui has not answered since ${since}. Start it again, and this page goes on.`;
      if (banner.textContent !== text) banner.textContent = text;
      banner.hidden = false;
    }
  }
  setTimeout(poll, POLL_MS);
}

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    // The browser has refused, so the user is left one key from a copy.
    getSelection().selectAllChildren(command);
  }
}

// Left and right go from cell to cell, and up and down from group to group.
function neighbour(cell, key) {
  const group = cell.closest(".group");
  const previous = group.previousElementSibling?.querySelector(".cells");
  const next = group.nextElementSibling?.querySelector(".cells");
  return {
    ArrowLeft: cell.previousElementSibling ?? previous?.lastElementChild,
    ArrowRight: cell.nextElementSibling ?? next?.firstElementChild,
    ArrowUp: previous?.firstElementChild,
    ArrowDown: next?.firstElementChild,
  }[key];
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || target.matches("input, select")) return;
  const wanted =
    key === "/" ? document.querySelector("#filter input") : target.matches(".cell") && neighbour(target, key);
  if (wanted) {
    event.preventDefault();
    wanted.focus();
  }
});

poll();
