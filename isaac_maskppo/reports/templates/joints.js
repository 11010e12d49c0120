// On a recording: a chart of each joint's action beside the one recorded, and the steps at which the two part.
const OPEN_JOINTS = 6;
const MOST_PARTINGS = 12;
let jointCharts = [];

const jointName = (number) => setup.joints[number] ?? "choice";

// Those that part most often come first, and then those that move furthest.
function layOutJoints(tracking) {
  byId("actions").hidden = !tracking;
  if (!tracking) return;
  const [open, folded] = byId("actions").querySelectorAll(".joints");
  for (const parent of [open, folded]) parent.replaceChildren();
  folded.parentElement.hidden = tracking.length <= OPEN_JOINTS;
  byId("recorded").hidden = !tracking[0].recorded;
  const travel = ({ own }) => own.reduce((most, value) => Math.max(most, Math.abs(value - own[0])), 0);
  const joints = tracking.map((joint, number) => ({ ...joint, name: jointName(number) }));
  listPartings(joints);
  joints.sort((a, b) => b.apart.length - a.apart.length || travel(b) - travel(a));
  jointCharts = joints.map((joint, place) => {
    const figure = add(place < OPEN_JOINTS ? open : folded, "figure");
    const chart = { joint, caption: add(figure, "figcaption") };
    chart.svg = addChart(figure, `${joint.name} at each step`, chart);
    return chart;
  });
}

function listPartings(joints) {
  const steps = runsOf([...new Set(joints.flatMap((joint) => joint.apart))].sort((a, b) => a - b));
  const longest = steps.toSorted((a, b) => b.last - b.first - (a.last - a.first)).slice(0, MOST_PARTINGS);
  byId("partings").textContent = steps.length ? "They part at: " : joints[0].recorded ? "They never part in this episode." : "";
  for (const { first, last } of steps.filter((run) => longest.includes(run))) {
    const during = (joint) => joint.apart.filter((step) => first <= step && step <= last).length;
    const { name } = joints.reduce((a, b) => (during(b) > during(a) ? b : a));
    const label = first === last ? `step ${first}` : `steps ${first} to ${last}`;
    add(byId("partings"), "button", `${label} (${name})`).onclick = () => goToStep(first);
  }
  if (steps.length > longest.length) byId("partings").append(` and ${steps.length - longest.length} shorter times.`);
}

// A folded chart has no width yet, and is drawn when it is opened.
function drawJoints() {
  for (const chart of jointCharts.filter(({ svg }) => svg.closest("details")?.open ?? true)) {
    chart.scales = drawValues(chart.svg, chart.joint.own, Number(slider.max), null, chart.joint);
  }
  showJoints(Number(slider.value));
}

function showJoints(step) {
  for (const { joint, caption, scales } of jointCharts) {
    const recorded = Number.isFinite(joint.recorded?.[step]) ? `, recorded ${brief(joint.recorded[step])}` : "";
    caption.textContent = `${joint.name}: ${brief(joint.own[step] ?? NaN)}${recorded}`;
    scales?.moveCursor(step);
  }
}
