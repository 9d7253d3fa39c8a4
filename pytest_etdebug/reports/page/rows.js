// The rows of a method's three panes. A row's handles are those of the operators that it really belongs to.

const UNPLACED = "has no handle, and leads to no operator; all those of its delegate are marked";

const spotOf = (instruction, id) => JSON.stringify([instruction, id === null || id === undefined ? null : String(id)]);
const operatorsOf = (findings) => findings.map((finding) => finding.operator_handle).filter((handle) => handle !== null);

function lookOf(findings, otherwise) {
  if (!findings.length) return otherwise;
  return findings.some((finding) => !finding.accepted) ? "faulty" : "accepted";
}

// A bare number, as nn.Sequential gives its members, would read as a handle.
const layerName = (node) => (/[^\d.]/.test(node.module) ? node.module : joined([node.source, node.module && `in ${node.module}`], " "));
const rowOf = (fields) => ({ gutter: "", label: "", text: "", remark: "", time: "", handles: [], look: "", about: "", words: [], ...fields });

function rowsOf(method, findings) {
  const at = groupedBy(findings, (finding) => spotOf(finding.instruction, finding.delegate_id));
  const of = groupedBy(findings, (finding) => finding.operator_handle);
  const nodesWith = groupedBy(method.nodes, (node) => node.handle);
  const operators = (handles) => [...new Map(handles.flatMap((handle) => nodesWith(handle).slice(0, 1)).map((node) => [node.source, node])).values()];
  const look = (handles) => lookOf(handles.flatMap(of), handles.length ? "" : "idle");
  const rules = (own) => [...new Set(own.map((finding) => finding.rule))].join(", ");
  const isWrong = findings.some((finding) => ["parity", "resolution"].includes(finding.rule));
  const inWords = (node) => joined([node.source, node.module && `in ${node.module}`], " ");

  function labelOf(handles) {
    const [first, ...others] = new Set(operators(handles).map(layerName));
    return joined([first, others.length && `+${others.length}`], " ");
  }

  // Within a module, an operator's name does without the number that an edit elsewhere would change.
  function nameOf(handles) {
    const [node] = operators(handles);
    return node && (node.module ? `${node.module} ${node.source.replace(/_\d+$/, "")}` : node.source);
  }

  function about(has, right, handles) {
    const handlesOf = (own) => `${new Set(own).size > 1 ? "handles" : "handle"} ${listed(own, Infinity)}`;
    const lacking = right.filter((handle) => !has.includes(handle));
    const own = has.length ? `has ${handlesOf(has)}` : "has no handle";
    return joined([own + (lacking.length ? `, and should have ${handlesOf(lacking)}` : ""), operators(handles).map(inWords).join(", ")], "  ·  ");
  }

  function eventRow(event, instruction, parent) {
    const spot = spotOf(instruction.index, event.id);
    const own = event.inner ? at(spot) : [];
    const views = event.differs ? `object ${listed(event.object)} · file ${listed(event.file)}` : "";
    const right = operatorsOf(own);
    const handles = right.length ? right : !event.inner ? parent.handles : event.ours.length ? event.ours : event.expected;
    const ours = event.ours.length && `has no handle; by the delegate's blob it ${event.overhead ? "serves" : "is"} ${operators(handles).map(inWords).join(", ")}`;
    return rowOf({
      name: joined([nameOf(handles), event.name.replace(/ #\d+$/, "")], " "),
      gutter: ours ? `~${listed(event.ours, 3)}` : event.inner ? listed(event.expected, 3) : "",
      label: event.inner ? labelOf(handles) : "",
      text: `  ${event.inner && !ours ? "id " : ""}${event.name}`,
      remark: joined([right.length && `should be ${listed(right)}`, rules(own), views]),
      time: event.time === null ? "" : `${event.time.toFixed(method.unit === "ms" ? 3 : 0)} ${method.unit}`,
      about: ours || (!event.inner ? parent.about : handles.length ? about(event.expected, right, handles) : UNPLACED),
      handles,
      marks: handles.length ? handles : parent.handles,
      spot,
      instruction: instruction.index,
      cost: event.inner ? event.time : null,
      look: lookOf(own, event.differs ? (isWrong ? "faulty" : "excused") : ""),
    });
  }

  function instructionRows(instruction) {
    const spot = spotOf(instruction.index, null);
    const own = at(spot);
    const isKernel = instruction.num_outs === null;
    const handles = isKernel && operatorsOf(own).length ? operatorsOf(own) : [...instruction.handles, ...operatorsOf(own)];
    const heading = rowOf({
      name: joined([nameOf(handles), instruction.runs], " "),
      gutter: listed(instruction.handles, 3),
      label: labelOf(handles),
      text: `#${instruction.index}  ${instruction.runs}`,
      remark: joined([!isKernel && `num outs ${instruction.num_outs}`, rules(own)]),
      about: about(instruction.handles, operatorsOf(own), handles),
      handles,
      spot,
      instruction: instruction.index,
      cost: isKernel ? instruction.events.reduce((most, event) => Math.max(most, event.time), 0) : null,
      look: `heading ${lookOf(own, "")}`,
    });
    return [heading, ...instruction.events.map((event) => eventRow(event, instruction, heading))];
  }

  function sourceRows({ file, line, text, handles }, position, all) {
    if (file !== undefined) return rowOf({ name: file, text: file, look: "heading" });
    const row = rowOf({ name: text.trim(), gutter: line, text, handles, about: operators(handles).map(inWords).join(", "), look: look(handles) });
    const skipped = line - all[position - 1].line - 1;
    return skipped > 0 ? [rowOf({ name: "gap", gutter: "⋮", text: `${counted(skipped, "line")} left out`, look: "gap" }), row] : row;
  }

  function nodeRow(node) {
    const handles = node.handle === null ? [] : [node.handle];
    return rowOf({
      name: nameOf(handles) || node.code.split(" ")[0],
      gutter: node.handle ?? "",
      label: handles.length ? layerName(node) : "",
      text: (node.body ? "    " : "") + node.code,
      about: about(handles, [], handles),
      isMinor: node.serves,
      handles,
      look: look(handles),
    });
  }

  const rows = { source: method.source.flatMap(sourceRows), graph: method.nodes.map(nodeRow), instructions: method.instructions.flatMap(instructionRows) };
  for (const [pane, own] of Object.entries(rows)) withIds(own, (row) => `${pane}:${row.name}`);
  return rows;
}
