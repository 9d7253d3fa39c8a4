// The rows of a method's three panes. A row's handles are those of the operators that it really belongs to.

const spotOf = (instruction, id) => JSON.stringify([instruction, id === null || id === undefined ? null : String(id)]);
const operatorsOf = (findings) => findings.map((finding) => finding.operator_handle).filter((handle) => handle !== null);

function lookOf(findings, otherwise) {
  if (!findings.length) return otherwise;
  return findings.some((finding) => !finding.accepted) ? "faulty" : "accepted";
}

function groupedBy(findings, keyOf) {
  const groups = new Map();
  for (const finding of findings) groups.set(keyOf(finding), [...(groups.get(keyOf(finding)) || []), finding]);
  return (key) => groups.get(key) || [];
}

function rowsOf(method, findings) {
  const at = groupedBy(findings, (finding) => spotOf(finding.instruction, finding.delegate_id));
  const of = groupedBy(findings, (finding) => finding.operator_handle);
  const look = (handles) => lookOf(handles.flatMap(of), handles.length ? "" : "idle");
  const rules = (own) => [...new Set(own.map((finding) => finding.rule))].join(", ");
  const isWrong = findings.some((finding) => ["parity", "resolution"].includes(finding.rule));

  function eventRow(event, instruction, ownHandles) {
    const spot = spotOf(instruction.index, event.id);
    const own = event.inner ? at(spot) : [];
    const views = event.differs ? `object ${listed(event.object)} · file ${listed(event.file)}` : "";
    const time = event.time === null ? "" : `${event.time.toFixed(method.unit === "ms" ? 3 : 0)} ${method.unit}`;
    const due = operatorsOf(own).length ? `should be ${listed(operatorsOf(own))}` : "";
    return {
      gutter: event.inner ? listed(event.expected, 3) : "",
      text: `    ${event.inner ? "id " : ""}${event.name}`,
      remark: [time, due, rules(own), views].filter(Boolean).join("  "),
      handles: due ? operatorsOf(own) : event.inner ? event.expected : ownHandles,
      spot,
      look: lookOf(own, event.differs ? (isWrong ? "faulty" : "excused") : ""),
    };
  }

  function instructionRows(instruction) {
    const spot = spotOf(instruction.index, null);
    const own = at(spot);
    const isKernel = instruction.num_outs === null;
    const handles = isKernel && operatorsOf(own).length ? operatorsOf(own) : [...instruction.handles, ...operatorsOf(own)];
    const remark = [isKernel ? "" : `num outs ${instruction.num_outs}`, rules(own)].filter(Boolean).join("  ");
    const text = `#${instruction.index}  ${instruction.runs}`;
    return [
      { gutter: listed(instruction.handles, 3), text, remark, handles, spot, look: `heading ${lookOf(own, "")}` },
      ...instruction.events.map((event) => eventRow(event, instruction, handles)),
    ];
  }

  return {
    source: method.source.map((row) => (row.file !== undefined
      ? { gutter: "", text: row.file, remark: "", handles: [], look: "heading" }
      : { gutter: row.line, text: row.text, remark: "", handles: row.handles, look: look(row.handles) })),
    graph: method.nodes.map((node) => {
      const handles = node.handle === null ? [] : [node.handle];
      const remark = [node.source, node.module && `in ${node.module}`].filter(Boolean).join(" ");
      return { gutter: node.handle ?? "", text: (node.body ? "    " : "") + node.code, remark, handles, look: look(handles) };
    }),
    instructions: method.instructions.flatMap(instructionRows),
  };
}
