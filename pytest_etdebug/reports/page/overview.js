const MEASURES = ["resolved", "reachable", "values", "inside"];

function fillTable(id, headings, rows, firstFigure = Infinity) {
  const cell = (tag) => (value, column) => element(tag, column >= firstFigure ? "figure" : "", value);
  const line = (tag, values) => element("tr", "", ...values.map(cell(tag)));
  byId(id).replaceChildren(...(rows.length ? [line("th", headings)] : []), ...rows.map((row) => line("td", row)));
}

function showCauses() {
  byId("causes-part").hidden = !report.causes.length;
  fillTable("causes", ["guilty code", "rule", "tests", "where"], report.causes.map((cause) => {
    const isChosen = place.get("cause") === cause.name;
    const filter = link(place.outside({ cause: isChosen ? null : cause.name }), cause.name);
    if (isChosen) filter.setAttribute("aria-current", "true");
    const rule = element("span", cause.accepted ? "accepted" : "error", cause.rule + (cause.accepted ? " (accepted)" : ""));
    return [filter, rule, String(cause.tests), cause.origin ? cause.origin.slice(cause.name.length + 1) : "not known"];
  }));
}

function showBackends() {
  const backends = new Map();
  for (const entry of report.cases) {
    const name = entry.backend || "-";
    if (!backends.has(name)) backends.set(name, []);
    backends.get(name).push(entry);
  }
  const count = (entries, test) => String(entries.filter(test).length);
  fillTable("backends", ["backend", "cases", "passed", "failed", "with delegates"], [...backends].map(([name, entries]) => [
    name,
    String(entries.length),
    count(entries, (entry) => entry.outcome === "passed"),
    count(entries, (entry) => entry.outcome === "failed"),
    count(entries, (entry) => entry.delegates),
  ]));
}

function showCases() {
  const text = (place.get("filter") || "").trim().toLowerCase();
  const cause = place.get("cause");
  const words = (entry) => [entry.id, entry.backend, entry.verdict, ...entry.causes.map(({ name }) => name)].join(" ");
  const entries = report.cases
    .filter((entry) => words(entry).toLowerCase().includes(text) && (!cause || entry.causes.some(({ name }) => name === cause)))
    .sort((a, b) => (b.outcome === "failed") - (a.outcome === "failed"));
  fillTable("cases", ["case", "verdict", "backend", "events", ...MEASURES], entries.map((entry) => {
    const opening = link(place.outside({ case: entry.id }), entry.id);
    opening.dataset.id = entry.id;
    const figures = [String(entry.events), ...MEASURES.map((measure) => percent(entry.coverage[measure]))];
    return [opening, element("span", entry.outcome, entry.verdict), entry.backend || "-", ...figures];
  }), 2);
  byId("no-case").hidden = entries.length > 0;
  byId("active-filter").replaceChildren(...(cause ? [`with the cause ${cause} · `, link(place.outside({ cause: null }), "show all")] : []));
}

function showOverview() {
  showCauses();
  showBackends();
  showCases();
  byId("defects").replaceChildren(...Object.entries(report.defects).map(([rule, defect]) => element(
    "div",
    "finding known",
    element("b", "", `${rule} (known defect, ${counted(defect.tests, "test")}) `),
    element("span", "", ...withLinks(`${defect.summary} ${defect.remedy} ${defect.link}`)),
  )));
  byId("versions").textContent = Object.entries(report.versions).map((pair) => pair.join(" ")).join(" · ");
}
