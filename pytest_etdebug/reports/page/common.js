"use strict";
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);

// Strings become text nodes, so nothing from the data is ever parsed as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null && child !== ""));
  return node;
}

function percent(share) {
  if (share === null) return "-";
  return `${Math.min(Math.max(Math.round(share * 100), share > 0 ? 1 : 0), share < 1 ? 99 : 100)}%`;
}

function listed(handles, limit = 8) {
  if (handles === null) return "missing";
  const distinct = [...new Set(handles)];
  return distinct.slice(0, limit).join(",") + (distinct.length > limit ? ",…" : "") || "none";
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const link = (href, ...children) => Object.assign(element("a", "", ...children), { href });

function withLinks(text) {
  const parts = text.split(/(https:\/\/[^\s<>"]*[^\s<>".,)])/);
  return parts.map((part, position) => (position % 2 ? Object.assign(link(part, part), { rel: "noreferrer" }) : part));
}

// A case goes by its test's node id, so that a link still leads to it in the next run's report.
const casesById = new Map();
for (const entry of report.cases) {
  const name = entry.test + (entry.name ? ` (${entry.name})` : "");
  entry.id = name;
  for (let number = 2; casesById.has(entry.id); number += 1) entry.id = `${name} #${number}`;
  casesById.set(entry.id, entry);
}

// All that the reader has chosen is in the URL.
const place = {
  get: (key) => new URLSearchParams(location.hash.slice(1)).get(key),
  href(changes, keys = null) {
    const state = new URLSearchParams(location.hash.slice(1));
    for (const key of [...state.keys()]) if (keys && !keys.includes(key)) state.delete(key);
    for (const [key, value] of Object.entries(changes)) {
      if (value === null || value === "") state.delete(key);
      else state.set(key, value);
    }
    return `#${state}`;
  },
  // Leaves out what belongs to one case.
  outside: (changes) => place.href(changes, ["filter", "cause"]),
  set: (changes) => history.replaceState(null, "", place.href(changes)),
};
