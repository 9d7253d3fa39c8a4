const KEYS = "Arrows move, Tab changes pane, / filters, Esc goes back.";
const OPERATORS_SHOWN = 6;
const panes = ["source", "graph", "instructions"].map((id) => new Pane(id, (row) => {
  place.set({ row, show: null });
  markRows();
}));
let current = null;

const methodShown = () => current.page.find((method) => method.name === place.get("method")) || current.page[0];
const findingsOf = (cause) => cause.findings.map((position) => current.findings[position]);
const sharesHandle = (row, handles) => row.handles.some((handle) => handles.has(handle));

function showCase() {
  const where = current.emitted_at ? `, emitted at ${current.emitted_at}` : "";
  const title = `${current.id} on ${current.backend || "-"}${where}: `;
  byId("title").replaceChildren(title, element("b", current.outcome, current.verdict));
  const inCauses = new Set(current.causes.flatMap((cause) => cause.findings));
  const rest = current.findings.filter((finding, position) => !inCauses.has(position));
  const notes = element("details", "", element("summary", "", `Known defects and notes (${rest.length})`), ...rest.map(noteBlock));
  const failure = current.error && noteBlock({ rule: "not checked", severity: "error", message: current.error });
  byId("findings").replaceChildren(...(failure ? [failure] : []), ...current.causes.map(causeBlock), ...(rest.length ? [notes] : []));
  byId("method").replaceChildren(...current.page.map(({ name }) => new Option(name, name)));
  byId("method").hidden = current.page.length < 2;
  const isEmpty = !current.page.length;
  byId("panes").hidden = byId("foot").hidden = byId("skip").hidden = isEmpty;
  byId("no-panes").hidden = !isEmpty;
  byId("no-panes").textContent = current.outcome === "skipped"
    ? "This test was skipped, so there is no program to show."
    : "This test ended before a program was checked. pytest's own output says why.";
  if (!isEmpty) showMethod();
  byId("case").scrollTop = byId("findings").scrollTop = 0;
}

function showMethod() {
  const method = methodShown();
  byId("method").value = method.name;
  const rows = rowsOf(method, current.causes.flatMap(findingsOf).filter((finding) => finding.method === method.name));
  for (const pane of panes) pane.show(rows[pane.id]);
  filterRows();
}

// A row stays if it matches, or shares a handle with one that does, so that the panes remain linked.
function filterRows() {
  const text = (place.get("find") || "").trim().toLowerCase();
  const matches = (row) => `${row.gutter} ${row.text} ${row.remark}`.toLowerCase().includes(text);
  const handles = new Set(panes.flatMap((pane) => pane.all.filter(matches).flatMap((row) => row.handles)));
  for (const pane of panes) pane.keep((row) => matches(row) || sharesHandle(row, handles));
  markRows();
}

function markRows() {
  const cause = current.causes[place.get("show")];
  const [paneId, position] = (place.get("row") || "").split("-");
  const chosen = panes.find((pane) => pane.id === paneId)?.all[position];
  const findings = cause ? findingsOf(cause).filter((finding) => finding.method === methodShown().name) : [];
  const handles = new Set(chosen ? chosen.handles : operatorsOf(findings));
  const spots = new Set(findings.map((finding) => spotOf(finding.instruction, finding.delegate_id)));
  const isMarked = (row) => row === chosen || (cause && row.spot ? spots.has(row.spot) : sharesHandle(row, handles));
  for (const pane of panes) pane.mark(isMarked, chosen);
  const whole = chosen && `handles: ${listed(chosen.handles, Infinity)}  ·  ${chosen.text.trim()}  ${chosen.remark}`;
  byId("status").textContent = whole || (cause ? cause.summary : KEYS);
}

function causeBlock(cause, position) {
  const isSeveral = cause.operators.length > 1;
  const block = element(
    "div",
    `finding ${cause.accepted ? "accepted" : "error"}`,
    element("b", "", `${cause.rule}${cause.accepted ? " (accepted by the baseline)" : ""} `),
    element("span", "message", isSeveral ? cause.summary : cause.examples[0]),
  );
  const placed = findingsOf(cause).find((finding) => finding.instruction !== null || finding.operator_handle !== null);
  if (placed && current.page.length) {
    const button = element("button", "", "Show");
    button.addEventListener("click", () => {
      place.set({ show: position, method: current.page.length > 1 ? placed.method : null, row: null, find: null });
      byId("filter").value = "";
      showMethod();
      panes[2].view.focus();
    });
    block.append(button);
  }
  if (cause.origin) block.append(element("div", "origin", `Origin: ${cause.origin}`));
  if (isSeveral) {
    const more = cause.operators.length - OPERATORS_SHOWN;
    block.append(element("pre", "", cause.operators.slice(0, OPERATORS_SHOWN).join("   ·   ") + (more > 0 ? `   ·   and ${more} more` : "")));
  }
  block.append(element("div", "message", ...withLinks([cause.remedy, cause.script].filter(Boolean).join("\n"))));
  const all = isSeveral || cause.examples.length > 1 ? cause.examples : [];
  if (cause.excerpt || all.length) {
    const summary = [cause.excerpt && (cause.origin ? "Before and after" : "Details"), all.length && counted(all.length, "finding")];
    const text = [cause.excerpt, all.join("\n")].filter(Boolean).join("\n\n");
    block.append(element("details", "", element("summary", "", summary.filter(Boolean).join(", and ")), element("pre", "", text)));
  }
  return block;
}

function noteBlock(finding) {
  const label = element("b", "", `${finding.rule} (${finding.severity}) `);
  return element("div", `finding ${finding.severity}`, label, element("span", "message", ...withLinks(finding.message)));
}
