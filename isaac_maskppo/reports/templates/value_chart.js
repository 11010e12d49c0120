// The chart of an agent's value, a monitor's risk or a joint's action at each step.
const PLOT = { right: 14, top: 22, bottom: 125, labelGap: 8 }; // pixels; `right` is a margin
const RINGS = 3;

// Round numbers that take in all the values, and their labels.
function ticksFor(values) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  if (low === high) {
    const room = Math.abs(low) / 10 || 1;
    low -= room;
    high += room;
  }
  const power = 10 ** Math.floor(Math.log10((high - low) / 3));
  const spacing = power * [1, 2, 5, 10].find((factor) => 3 * factor * power >= high - low);
  const digits = Math.min(20, Math.max(0, -Math.floor(Math.log10(spacing) + 1e-9)));
  const first = Math.floor(low / spacing);
  const levels = Array.from({ length: 1 + Math.ceil(high / spacing) - first }, (_, k) => (first + k) * spacing);
  return levels.map((level) => ({ level, label: fixed(level, digits) }));
}

// Rising steps, as the first and last of each stretch in which they follow each other.
function runsOf(steps) {
  const runs = [];
  for (const step of steps) {
    if (runs.at(-1)?.last === step - 1) runs.at(-1).last = step;
    else runs.push({ first: step, last: step });
  }
  return runs;
}

// Drawn at the size that it is shown, so that its labels stay readable on a small screen. Returns how to move about in it.
// With a threshold, the steps above it are marked, and not the largest changes. A joint brings its recorded values, and the steps to mark.
function drawValues(svg, values, lastStep, threshold = null, joint = null) {
  const shape = (tag, attributes, text) => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text ?? "";
    return element;
  };
  svg.replaceChildren();
  const finite = (all) => all.map((value, step) => ({ value, step })).filter(({ value }) => Number.isFinite(value));
  const [known, recorded] = [finite(values), finite(joint?.recorded ?? [])];
  const ticks = ticksFor(known.length ? [...known, ...recorded].map(({ value }) => value).concat(threshold ?? []) : [0]);
  const low = ticks[0].level;
  const high = ticks.at(-1).level;
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - low)) / (high - low);
  const labels = ticks.map(({ level, label }) => shape("text", { class: "tick", y: y(level) + 4, "text-anchor": "end" }, label));
  const left = 2 + Math.max(...labels.map((label) => label.getComputedTextLength())) + PLOT.labelGap;
  const right = svg.getBoundingClientRect().width - PLOT.right;
  const x = (step) => left + ((right - left) * step) / Math.max(1, lastStep);
  for (const label of labels) label.setAttribute("x", left - PLOT.labelGap);
  for (const { level } of ticks) shape("line", { x1: left, x2: right, y1: y(level), y2: y(level), stroke: "#ddd" });
  shape("text", { x: left, y: 145 }, "step 0");
  if (lastStep) shape("text", { x: right, y: 145, "text-anchor": "end" }, `step ${lastStep}`);
  for (const { first, last } of runsOf(joint?.apart ?? [])) {
    const band = { x: x(first) - 1, width: x(last) - x(first) + 2, y: PLOT.top, height: PLOT.bottom - PLOT.top };
    shape("rect", { class: "apart", ...band, fill: "#e69f00", opacity: 0.35 });
  }
  const through = (some) => some.map(({ value, step }) => `${x(step)},${y(value)}`).join(" ");
  if (recorded.length) shape("polyline", { class: "recorded", points: through(recorded), fill: "none", stroke: "#888", "stroke-width": 2 });
  shape("polyline", { points: through(known), fill: "none", stroke: "#0072b2", "stroke-width": 2 });
  if (known.length === 1) shape("rect", { x: x(known[0].step) - 3, y: y(known[0].value) - 3, width: 6, height: 6, fill: "#0072b2" });
  const cursor = shape("line", { class: "cursor", y1: 8, y2: PLOT.bottom + 5, stroke: "#222" });

  if (threshold !== null) {
    shape("line", { x1: left, x2: right, y1: y(threshold), y2: y(threshold), stroke: "#d55e00", "stroke-dasharray": "6 4" });
    const alarms = known.filter(({ value }) => value > threshold);
    for (const { value, step } of alarms) shape("circle", { class: "alarm", cx: x(step), cy: y(value), r: 4, fill: "#d55e00" });
  }
  const changes = threshold !== null || joint ? [] : known.slice(1).map(({ value, step }, before) => ({ step, by: value - known[before].value }));
  const largest = changes.filter(({ by }) => by).sort((a, b) => Math.abs(b.by) - Math.abs(a.by)).slice(0, RINGS);
  const taken = [];
  for (const { step, by } of largest) {
    const cy = y(values[step]);
    shape("circle", { cx: x(step), cy, r: 6, fill: "none", stroke: "#d55e00", "stroke-width": 2, "data-step": step });
    const label = shape("text", { y: cy - 9 }, (by > 0 ? "+" : "") + brief(by));
    const width = label.getComputedTextLength();
    const start = Math.max(left, x(step) + 8 - width);
    label.setAttribute("x", start);
    if (taken.some((other) => start < other.end && other.start < start + width && Math.abs(other.cy - cy) < 16)) label.remove();
    else taken.push({ start, end: start + width, cy });
  }
  return {
    moveCursor: (step) => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, x(step))),
    stepAt: (pixel) => Math.round(((pixel - left) / (right - left)) * lastStep),
  };
}
