// The table of layers: one more pane, with columns that sort.

const BAR_WIDTH = 9;
const GROUPINGS = ["layer", "module", "backend"];
const timeText = (time, unit) => time.toFixed(unit === "ms" ? 3 : 0);
const errorText = (error) => (error >= 1e30 ? "∞" : `${(error * 100).toFixed(1)}%`);

const COLUMNS = [
  { key: "order", heading: () => "#", text: String, ascends: true },
  { key: "name", heading: () => groupingShown(), width: 34 },
  { key: "module", width: 30 },
  { key: "source", heading: () => "line", width: 26 },
  { key: "backend", width: 20 },
  { key: "time", heading: (unit) => unit, text: timeText, hasBar: true },
  { key: "spread", heading: () => "±", text: timeText },
  { key: "share", text: percent },
  { key: "cycles", text: timeText, hasBar: true },
  { key: "error", text: errorText },
  { key: "added_error", heading: () => "added error", text: errorText, hasBar: true, fullBar: [0.01, 1] },
  { key: "warning", heading: () => "broken handle", width: 40 },
];

const groupingShown = () => (GROUPINGS.includes(place.get("by")) ? place.get("by") : "layer");
const isGiven = (value) => value !== null && value !== undefined && value !== "";

function groupsOf(layer, grouping) {
  if (grouping === "backend") return [layer.backend || (layer.instructions.length ? "kernels" : "(no layer)")];
  if (!layer.operators.length) return ["(no layer)"];
  return layer.module ? layer.module.split(".").map((_, depth, path) => path.slice(0, depth + 1).join(".")) : ["(top level)"];
}

function summed(layers, grouping) {
  const memberships = layers.flatMap((layer) => groupsOf(layer, grouping).map((name) => ({ name, layer })));
  const inGroup = groupedBy(memberships, ({ name }) => name);
  return [...new Set(memberships.map(({ name }) => name))].map((name) => {
    const own = inGroup(name).map(({ layer }) => layer);
    const all = (key, combine) => own.map((layer) => layer[key]).filter(isGiven).reduce((a, b) => (a === null ? b : combine(a, b)), null);
    const sum = (key) => all(key, (a, b) => a + b);
    return {
      name,
      time: sum("time"),
      share: sum("share"),
      cycles: sum("cycles"),
      added_error: all("added_error", Math.max),
      warning: [...new Set(own.map((layer) => layer.warning).filter(Boolean))].join(", "),
      operators: own.flatMap((layer) => layer.operators),
      handles: own.flatMap((layer) => layer.handles),
      instructions: own.filter((layer) => !layer.operators.length).flatMap((layer) => layer.instructions),
    };
  });
}

function layerRows(table) {
  const grouping = groupingShown();
  const rows = (grouping === "layer" ? table.rows : summed(table.rows, grouping)).map((layer, position) => rowOf({
    layer: { ...layer, order: position + 1 },
    text: layer.name,
    remark: joined([layer.module, layer.source, layer.backend], "  ·  "),
    about: joined([layer.operators.length > 1 && counted(layer.operators.length, "operator"), layer.warning && `may be wrong: ${layer.warning}`], "  ·  "),
    handles: layer.handles,
    spots: grouping === "layer" && layer.operators.length ? [] : layer.instructions.map((index) => spotOf(index, null)),
    look: layer.warning ? "faulty" : layer.operators.length ? "" : "idle",
  }));
  const nameOf = ({ module, name, operators, backend }) => (operators.length ? [module, module ? name.replace(/_\d+\b/g, "") : name] : [name, backend]);
  return withIds(rows, (row) => `${grouping}:${joined(nameOf(row.layer), " ")}`);
}

class LayerPane extends Pane {
  constructor(id, onChoice, onChange) {
    super(id, onChoice);
    this.onChange = onChange;
    this.head = byId("layers-head");
    this.view.addEventListener("scroll", () => { this.head.scrollLeft = this.view.scrollLeft; });
  }

  showTable(table) {
    this.table = table;
    const rows = layerRows(table);
    const valuesOf = (column) => rows.map((row) => row.layer[column.key]).filter(isGiven);
    this.columns = COLUMNS.filter((column) => valuesOf(column).length).map((column) => {
      const heading = (column.key === "added_error" && groupingShown() !== "layer" ? "largest " : "") + (column.heading?.(table.unit) ?? column.key);
      const longest = valuesOf(column).reduce((most, value) => Math.max(most, this.textOf(column, value).length), heading.length + 2);
      // Neither rounding nor an infinite error sets the scale.
      const [least, most] = column.fullBar || [0, Infinity];
      const top = Math.min(valuesOf(column).reduce((a, b) => Math.max(a, b), least), most);
      return { ...column, heading, size: longest + 2 + (column.hasBar ? BAR_WIDTH : 0), top };
    });
    this.all = this.sorted(rows);
    byId("layers-part").style.setProperty("--columns", this.columns.map(({ size }) => `${size}ch`).join(" "));
    byId("layers-part").style.setProperty("--rows", rows.length);
    this.content.style.width = `${this.columns.reduce((sum, { size }) => sum + size, 0)}ch`;
    this.showControls();
  }

  // The slowest first, unless the reader has chosen otherwise.
  get order() {
    const asked = place.get("sort") || "";
    const column = this.columns.find(({ key }) => key === asked.replace(/^-/, ""));
    if (column) return { key: column.key, descends: asked.startsWith("-") };
    return this.columns.some(({ key }) => key === "time") ? { key: "time", descends: true } : { key: "order", descends: false };
  }

  sorted(rows) {
    const { key, descends } = this.order;
    const { compare } = new Intl.Collator("en", { numeric: true });
    const byValue = ({ layer: { [key]: a } }, { layer: { [key]: b } }) => (descends ? -1 : 1) * (typeof a === "number" ? a - b : compare(a, b));
    return [...rows.filter((row) => isGiven(row.layer[key])).sort(byValue), ...rows.filter((row) => !isGiven(row.layer[key]))];
  }

  showControls() {
    const focused = document.activeElement?.dataset.control;
    const button = (control, text, isOn, changes) => {
      const node = element("button", "", text);
      node.dataset.control = control;
      node.setAttribute("aria-pressed", isOn);
      node.addEventListener("click", () => this.onChange(changes));
      return node;
    };
    const { key, descends } = this.order;
    this.head.replaceChildren(...this.columns.map((column) => {
      const isOn = column.key === key;
      const nextDescends = isOn ? !descends : Boolean(column.text) && !column.ascends;
      const node = button(`sort ${column.key}`, column.heading + (isOn ? (descends ? " ▼" : " ▲") : ""), isOn, { sort: (nextDescends ? "-" : "") + column.key });
      return Object.assign(node, { className: this.lookOf(column) });
    }));
    byId("groupings").replaceChildren(...GROUPINGS.map((by) => button(`by ${by}`, `by ${by}`, by === groupingShown(), { by, row: null })));
    const { total, spread, calls, unit, notes } = this.table;
    const whole = total !== null && `${timeText(total, unit)}${spread ? ` ± ${timeText(spread, unit)}` : ""} ${unit} for a call${calls > 1 ? `, the median of ${calls}` : ""}.`;
    byId("layers-notes").textContent = joined([whole, groupingShown() === "module" && "A module's sum has those inside it.", ...notes], " ");
    [...byId("layers-part").querySelectorAll("button")].find((node) => node.dataset.control === focused)?.focus();
  }

  textOf(column, value) {
    if (!isGiven(value)) return "";
    if (column.text) return column.text(value, column.key === "cycles" ? "cycles" : this.table.unit);
    return column.key === "name" && groupingShown() === "layer" && value.length > column.width ? `${value.slice(0, column.width - 1)}…` : shortened(value, column.width);
  }

  lookOf(column) {
    return joined([`of-${column.key}`, column.text && "number", column.hasBar && "with-bar"], " ");
  }

  cellsOf({ layer }) {
    return this.columns.map((column) => {
      const cell = element("span", this.lookOf(column), this.textOf(column, layer[column.key]));
      if (column.hasBar && column.top && layer[column.key]) cell.style.setProperty("--bar", Math.min(layer[column.key] / column.top, 1));
      return cell;
    });
  }
}
