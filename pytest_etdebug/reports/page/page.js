"use strict";
const ROW_HEIGHT = 22;
const KEYS = "Arrows move, Tab changes pane, / filters, Esc goes back.";
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);

// Strings become text nodes, so nothing from the data is ever parsed as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null));
  return node;
}

function percent(share) {
  if (share === null) return "-";
  return `${Math.min(Math.max(Math.round(share * 100), share > 0 ? 1 : 0), share < 1 ? 99 : 100)}%`;
}

function listed(handles) {
  if (handles === null) return "missing";
  const distinct = [...new Set(handles)];
  return distinct.slice(0, 8).join(",") + (distinct.length > 8 ? ",…" : "") || "none";
}

// Only the rows in view exist in the document, which keeps large graphs responsive.
class Pane {
  constructor(id) {
    this.view = byId(id);
    this.content = element("div", "rows");
    this.view.append(this.content);
    this.all = this.rows = [];
    this.cursor = -1;
    this.view.addEventListener("scroll", () => this.draw());
    this.view.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) this.choose(Number(row.dataset.position));
    });
    this.view.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.draw()).observe(this.view);
  }

  show(rows) {
    this.all = rows;
    this.filter("");
  }

  filter(text) {
    this.rows = this.all.filter((row) => `${row.gutter} ${row.text} ${row.remark}`.toLowerCase().includes(text));
    this.cursor = -1;
    this.content.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.view.scrollTop = 0;
    this.draw();
  }

  onKey(event) {
    const page = Math.floor(this.view.clientHeight / ROW_HEIGHT);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    if (!(event.key in steps) || !this.rows.length) return;
    event.preventDefault();
    this.choose(Math.min(Math.max(this.cursor + steps[event.key], 0), this.rows.length - 1));
  }

  choose(position) {
    this.cursor = position;
    this.reveal(position);
    const row = this.rows[position];
    select(row.handles, this, `${row.text.trim()}  ${row.remark}`);
  }

  reveal(position) {
    const top = position * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.view;
    if (position >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) {
      this.view.scrollTop = top - clientHeight / 3;
    }
  }

  draw() {
    const first = Math.max(Math.floor(this.view.scrollTop / ROW_HEIGHT) - 5, 0);
    const visible = this.rows.slice(first, first + Math.ceil(this.view.clientHeight / ROW_HEIGHT) + 10);
    this.view.removeAttribute("aria-activedescendant");
    this.content.replaceChildren(...visible.map((row, offset) => this.drawRow(row, first + offset)));
  }

  drawRow(row, position) {
    const gutter = element("span", "gutter", String(row.gutter));
    const node = element("div", `row ${row.look}`, gutter, row.text, element("span", "remark", row.remark));
    node.id = `${this.view.id}-${position}`;
    node.dataset.position = position;
    node.style.top = `${position * ROW_HEIGHT}px`;
    node.classList.toggle("linked", isSelected(row));
    node.classList.toggle("cursor", position === this.cursor);
    node.setAttribute("role", "option");
    node.setAttribute("aria-selected", isSelected(row));
    if (position === this.cursor) this.view.setAttribute("aria-activedescendant", node.id);
    return node;
  }
}

let selected = new Set();
let current = null;
const isSelected = (row) => row.handles.some((handle) => selected.has(handle));
const panes = ["source", "graph", "instructions"].map((id) => new Pane(id));

function select(handles, origin, description) {
  selected = new Set(handles);
  for (const pane of panes) {
    if (pane !== origin) {
      pane.cursor = pane.rows.findIndex(isSelected);
      pane.reveal(pane.cursor);
    }
    pane.draw();
  }
  byId("status").textContent = description ? `handles: ${listed(handles)}  ·  ${description}` : KEYS;
}

function eventRow(event, instruction) {
  const same = listed(event.object) === listed(event.file);
  const views = same && !event.differs
    ? (event.inner ? `→ ${listed(event.file)}` : "")
    : `object ${listed(event.object)} · file ${listed(event.file)}` + (event.differs ? ` · expected ${listed(event.expected)}` : "");
  return {
    gutter: "",
    text: `  ${event.name}`,
    remark: [event.ms === null ? "" : `${event.ms.toFixed(3)} ms`, views].filter(Boolean).join("  "),
    handles: event.inner ? event.expected : instruction.handles,
    look: event.differs ? "faulty" : same ? "" : "excused",
  };
}

function showMethod(name) {
  const method = (current._page || []).find((candidate) => candidate.name === name);
  const errors = current.findings.filter((finding) => finding.severity === "error" && finding.method === name);
  const faultyHandles = new Set(errors.map((finding) => finding.handle));
  const faultyInstructions = new Map(errors.map((finding) => [finding.instruction, finding.rule]));
  const look = (handles) => (handles.some((h) => faultyHandles.has(h)) ? "faulty" : handles.length ? "" : "idle");
  byId("method").value = name;
  panes[0].show((method?.source || []).map((row) => (row.file !== undefined
    ? { gutter: "", text: row.file, remark: "", handles: [], look: "heading" }
    : { gutter: row.line, text: row.text, remark: "", handles: row.handles, look: look(row.handles) })));
  panes[1].show((method?.nodes || []).map((node) => {
    const handles = node.handle === null ? [] : [node.handle];
    const remark = [node.source, node.module && `in ${node.module}`].filter(Boolean).join(" ");
    return { gutter: node.handle ?? "", text: (node.body ? "    " : "") + node.code, remark, handles, look: look(handles) };
  }));
  panes[2].show((method?.instructions || []).flatMap((instruction) => [
    {
      gutter: instruction.index,
      text: instruction.runs,
      remark: [
        `→ ${listed(instruction.handles)}`,
        instruction.num_outs === null ? "" : `num outs ${instruction.num_outs}`,
        faultyInstructions.get(instruction.index),
      ].filter(Boolean).join("  "),
      handles: instruction.handles,
      look: faultyInstructions.has(instruction.index) ? "heading faulty" : "heading",
    },
    ...instruction.events.map((event) => eventRow(event, instruction)),
  ]));
  select([], null, "");
}

function goTo(finding) {
  byId("filter").value = "";
  showMethod(finding.method);
  const position = panes[2].rows.findIndex((row) => row.gutter === finding.instruction);
  const handles = finding.handle === null ? panes[2].rows[position]?.handles || [] : [finding.handle];
  select(handles, null, finding.rule);
  panes[2].cursor = position;
  panes[2].reveal(position);
  panes[2].draw();
  panes[2].view.focus();
}

function findingBlock(finding) {
  const block = element("div", `finding ${finding.severity}`, element("b", "", `${finding.rule} (${finding.severity}) `));
  block.append(element("span", "message", finding.message));
  if (finding.instruction !== null || finding.handle !== null) {
    const button = element("button", "", "Show");
    button.addEventListener("click", () => goTo(finding));
    block.append(button);
  }
  if (finding.origin) block.append(element("div", "origin", `Origin: ${finding.origin}`));
  if (finding.detail) block.append(element("pre", "", finding.detail));
  return block;
}

const caseName = (entry) => entry.test + (entry.name ? ` (${entry.name})` : "");

function showCase() {
  byId("title").replaceChildren(`${caseName(current)} on ${current.backend || "-"}: `, element("b", current.outcome, current.verdict));
  const failure = current.error && { rule: "not checked", severity: "error", message: current.error, instruction: null, handle: null };
  byId("findings").replaceChildren(...[...(failure ? [failure] : []), ...current.findings].map(findingBlock));
  const names = (current._page || []).map((method) => method.name);
  byId("method").replaceChildren(...names.map((name) => new Option(name, name)));
  byId("method").hidden = names.length < 2;
  showMethod(names[0]);
}

function fillTable(id, headings, rows) {
  const cells = (tag, values) => element("tr", "", ...values.map((value) => element(tag, "", value)));
  byId(id).replaceChildren(cells("th", headings), ...rows.map((row) => cells("td", row)));
}

function showOverview(text) {
  byId("title").textContent = "";
  const backends = new Map();
  for (const entry of report.cases) backends.set(entry.backend || "-", [...(backends.get(entry.backend || "-") || []), entry]);
  const count = (entries, test) => String(entries.filter(test).length);
  fillTable("backends", ["backend", "cases", "passed", "failed", "with delegates"], [...backends].map(([name, entries]) => [
    name,
    String(entries.length),
    count(entries, (entry) => entry.outcome === "passed"),
    count(entries, (entry) => entry.outcome === "failed"),
    count(entries, (entry) => entry.delegates),
  ]));
  const rows = report.cases
    .map((entry, position) => ({ entry, position }))
    .filter(({ entry }) => `${caseName(entry)} ${entry.backend} ${entry.verdict}`.toLowerCase().includes(text))
    .sort((a, b) => (b.entry.outcome === "failed") - (a.entry.outcome === "failed"));
  fillTable("cases", ["case", "backend", "events", "resolved", "reachable", "values", "verdict"], rows.map(({ entry, position }) => [
    Object.assign(element("a", "", caseName(entry)), { href: `#case-${position}` }),
    entry.backend || "-",
    String(entry.events),
    ...Object.values(entry.coverage).map(percent),
    element("span", entry.outcome, entry.verdict),
  ]));
  byId("defects").replaceChildren(...Object.entries(report.defects).map(([rule, defect]) => element(
    "div", "finding known", element("b", "", `${rule} (known defect, tests: ${defect.tests}) `),
    element("span", "", `${defect.summary} ${defect.remedy} ${defect.link}`),
  )));
  byId("versions").textContent = Object.entries(report.versions).map((pair) => pair.join(" ")).join(" · ");
}

function route() {
  current = report.cases[location.hash.match(/^#case-(\d+)$/)?.[1]] || null;
  byId("filter").value = "";
  byId("overview").hidden = Boolean(current);
  byId("case").hidden = byId("method").hidden = !current;
  if (current) showCase();
  else showOverview("");
}

byId("filter").addEventListener("input", (event) => {
  const text = event.target.value.trim().toLowerCase();
  if (current) panes.forEach((pane) => pane.filter(text));
  else showOverview(text);
});
byId("method").addEventListener("change", (event) => showMethod(event.target.value));
byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});
document.addEventListener("keydown", (event) => {
  if (event.target === byId("filter") && (event.key !== "Escape" || event.target.value)) return;
  if (event.key === "Escape") location.hash = "";
  if (event.key === "/") {
    event.preventDefault();
    byId("filter").focus();
  }
});
window.addEventListener("hashchange", route);
if (report.cases.length === 1 && !location.hash) location.hash = "case-0";
route();
