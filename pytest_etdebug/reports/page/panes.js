const ROW_HEIGHT = 22;
const LABEL_WIDTH = 20;

// Only the rows in view exist in the document, which keeps large graphs responsive.
class Pane {
  constructor(id, onChoice) {
    this.id = id;
    this.onChoice = onChoice;
    this.view = byId(id);
    this.content = element("div", "rows");
    this.view.append(this.content);
    this.all = this.rows = [];
    this.cursor = -1;
    this.isMarked = () => false;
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
    const longest = (length) => rows.reduce((most, row) => Math.max(most, length(row)), 0);
    const gutter = longest((row) => String(row.gutter).length);
    const label = longest((row) => (row.label ? Math.min(row.label.length, LABEL_WIDTH) + 1 : 0));
    this.content.style.setProperty("--gutter", `${gutter}ch`);
    this.content.style.setProperty("--label", `${label}ch`);
    this.content.style.width = `${gutter + label + longest((row) => row.text.length + row.remark.length + row.time.length) + 7}ch`;
  }

  keep(test) {
    this.rows = this.all.filter(test);
    this.cursor = -1;
    this.content.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.view.scrollTo(0, 0);
  }

  mark(test, chosen) {
    this.isMarked = test;
    // An event says more than the delegate around it, and an operator more than the step that dequantizes its weight.
    const breadth = (row) => row.handles.length + (row.isMinor ? 0.5 : 0);
    const narrowest = this.rows.filter(test).reduce((best, row) => (!best || breadth(row) < breadth(best) ? row : best), null);
    // A layer leads to where most of its time went.
    const slowest = chosen?.layer && this.rows.filter(test).reduce((best, row) => (row.cost > (best?.cost ?? 0) ? row : best), null);
    this.cursor = this.rows.indexOf(this.rows.includes(chosen) ? chosen : slowest || narrowest);
    const top = this.cursor * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.view;
    if (this.cursor >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) {
      this.view.scrollTop = top - clientHeight / 3;
    }
    this.draw();
    // On a narrow screen the pane itself may be partly out of view.
    if (this.rows.includes(chosen)) this.content.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
  }

  onKey(event) {
    const page = Math.floor(this.view.clientHeight / ROW_HEIGHT);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    if (!(event.key in steps) || !this.rows.length) return;
    event.preventDefault();
    this.choose(Math.min(Math.max(this.cursor + steps[event.key], 0), this.rows.length - 1));
  }

  choose(position) {
    this.onChoice(this.rows[position].id);
  }

  draw() {
    const first = Math.max(Math.floor(this.view.scrollTop / ROW_HEIGHT) - 5, 0);
    const visible = this.rows.slice(first, first + Math.ceil(this.view.clientHeight / ROW_HEIGHT) + 10);
    this.view.removeAttribute("aria-activedescendant");
    this.content.replaceChildren(...visible.map((row, offset) => this.drawRow(row, first + offset)));
    if (!this.rows.length) this.content.append(element("span", "nothing", this.all.length ? "Nothing matches." : "None."));
  }

  cellsOf(row) {
    const lead = element("span", "lead", element("span", "gutter", String(row.gutter)), element("span", "label", shortened(row.label, LABEL_WIDTH)));
    return [lead, element("span", "", row.text), element("span", "remark", row.remark), row.time && element("span", "time", row.time)];
  }

  drawRow(row, position) {
    const node = element("div", `row ${row.look}`, ...this.cellsOf(row));
    node.id = `${this.id}-${position}`;
    node.dataset.position = position;
    node.style.top = `${position * ROW_HEIGHT}px`;
    node.classList.toggle("linked", this.isMarked(row));
    node.classList.toggle("cursor", position === this.cursor);
    node.setAttribute("role", "option");
    node.setAttribute("aria-selected", this.isMarked(row));
    if (position === this.cursor) this.view.setAttribute("aria-activedescendant", node.id);
    return node;
  }
}
