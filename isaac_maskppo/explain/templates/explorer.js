const byId = (id) => document.getElementById(id);
const slider = byId("step");
const PLOT = { left: 50, right: 14, top: 22, bottom: 125 }; // `right` is a margin
const [own] = takes;
let episode, timer, newestDrawing = 0;

function add(parent, tag, text) {
  const element = parent.appendChild(document.createElement(tag));
  if (text !== undefined) element.textContent = text;
  return element;
}

const plotWidth = () => byId("curve").getBoundingClientRect().width - PLOT.left - PLOT.right;
const plotX = (step) => PLOT.left + (plotWidth() * step) / Math.max(1, episode.frames.length - 1);

// Drawn at the size that it is shown, so that its labels stay readable on a small screen.
function drawCurve() {
  const curve = byId("curve");
  const shape = (tag, attributes, text) => {
    const element = curve.appendChild(document.createElementNS(curve.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text ?? "";
  };
  const values = episode.frames.map((frame) => frame.value), right = PLOT.left + plotWidth();
  const low = values.reduce((a, b) => Math.min(a, b), 0), high = values.reduce((a, b) => Math.max(a, b), 1);
  const plotY = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - low)) / (high - low);
  curve.replaceChildren();
  for (const level of [low, high]) {
    shape("line", { x1: PLOT.left, x2: right, y1: plotY(level), y2: plotY(level), stroke: "#ddd" });
    shape("text", { x: PLOT.left - 8, y: plotY(level) + 4, "text-anchor": "end" }, level.toFixed(2));
  }
  shape("text", { x: PLOT.left, y: 145 }, "step 0");
  shape("text", { x: right, y: 145, "text-anchor": "end" }, `step ${values.length - 1}`);
  const points = values.map((value, step) => `${plotX(step)},${plotY(value)}`).join(" ");
  shape("polyline", { points, fill: "none", stroke: "#0072b2", "stroke-width": 2 });
  const changes = values.slice(1).map((value, before) => ({ step: before + 1, by: value - values[before] }));
  const labelled = [];
  for (const { step, by } of changes.sort((a, b) => Math.abs(b.by) - Math.abs(a.by)).slice(0, 3)) {
    const [cx, cy] = [plotX(step), plotY(values[step])];
    shape("circle", { cx, cy, r: 6, fill: "none", stroke: "#d55e00", "stroke-width": 2, "data-step": step });
    if (labelled.some(([x, y]) => Math.abs(x - cx) < 40 && Math.abs(y - cy) < 15)) continue;
    labelled.push([cx, cy]);
    shape("text", { x: cx + 8, y: cy - 10, "text-anchor": "end" }, (by > 0 ? "+" : "") + by.toFixed(2));
  }
  shape("line", { id: "cursor", y1: 8, y2: PLOT.bottom + 5, stroke: "#222" });
}

function showIntent(intent) {
  byId("groupings").replaceChildren();
  for (const [title, grouping] of Object.entries(intent ?? {})) {
    const other = grouping.alternatives[byId("alternative").value];
    const box = add(byId("groupings"), "div");
    add(box, "h3", title);
    const table = add(Object.assign(add(box, "div"), { className: "scroll" }), "table");
    const row = (tag, cells) => {
      const line = add(table, "tr");
      cells.forEach((cell) => add(line, tag, cell));
    };
    const figures = (group) =>
      group.q === null ? ["never seen", ""] : [`${Math.round(100 * group.probability)}%`, group.q.toFixed(2).replace("-0.00", "0.00")];
    row("th", ["", "chance", "Q", "chance instead", "Q instead"]);
    grouping.own.groups.forEach((group, k) => row("td", [group.name, ...figures(group), ...figures(other.groups[k])]));
    if (grouping.own.groups.some((group) => group.q !== null && !group.in_sum)) {
      const extra = grouping.own.groups.filter((group) => group.q !== null && !group.in_sum).map((group) => group.name);
      add(box, "p", `These can happen along with any other row, so the chances add up to more than 100%: ${extra.join(", ")}.`).className = "note overlap";
    }
    add(box, "p", grouping.own.sentence).className = "note";
    add(box, "p", other.contrast).className = "contrast";
  }
}

function describe(one) {
  return one.score === null || one.outcome.startsWith("score") ? one.outcome : `${one.outcome}, score ${+one.score.toFixed(2)}`;
}

// The other agent's episode may be shorter. It then stays at its last frame.
async function showTake(take, step, drawing) {
  const shown = take.episodes.find((one) => one.number === episode.number);
  const frame = shown.frames[Math.min(step, shown.frames.length - 1)];
  const [outside, views] = [frame.outside && (await loaded(frame.outside)), await Promise.all(frame.views.map(loaded))];
  if (drawing !== newestDrawing) return;
  if (take.heading) take.heading.textContent = `${take.name}: ${describe(shown)}${step >= shown.frames.length ? " (over)" : ""}`;
  take.sentence.textContent = frame.sentence;
  if (outside) paint(take.outside, outside);
  views.forEach((view, camera) => paint(take.views[camera], view));
  paintAction(take.views[0].getContext("2d"), frame);
  for (const { key, title, camera, absolute, canvas, caption, family } of take.panels) {
    const map = frame.maps[key], layout = take.cameras[camera];
    const highest = Math.max(...family.map((other) => frame.maps[other]?.peak ?? 0)); // over all cameras
    const remark = !map ? " (skipped)" : absolute ? `, peak ${map.peak.toFixed(2)}` : map.peak ? "" : " (all zero)";
    caption.textContent = title + remark;
    const scale = map && (absolute && !byId("perFrame").checked ? map.peak : map.peak / (highest || 1));
    paintMap(canvas, layout.backdrop === "view" ? views[camera] : outside, layout, map, scale);
  }
}

const isComplete = (frame) => own.maps.every(({ key }) => key in frame.maps);

function offerCompleteFrame(step) {
  byId("skipped").hidden = isComplete(episode.frames[step]);
  if (byId("skipped").hidden) return;
  const source = [episode, ...own.episodes].find((one) => isComplete(one.frames[0]));
  const last = source.frames.findLastIndex(isComplete);
  byId("nearest").textContent = `Go to ${source === episode ? "" : `episode ${source.number}, `}step ${last}`;
  byId("nearest").onclick = () => goTo(source.number, last);
}

async function show() {
  const step = Number(slider.value), frame = episode.frames[step], drawing = ++newestDrawing;
  byId("position").textContent = `step ${step}` + (frame.value === null ? "" : `, value ${frame.value.toFixed(2)}`);
  byId("high").textContent = byId("perFrame").checked || !hasMasks ? "peak" : "1";
  for (const end of ["x1", "x2"]) byId("cursor")?.setAttribute(end, plotX(step));
  showIntent(frame.intent);
  offerCompleteFrame(step);
  for (const take of takes) await showTake(take, step, drawing);
  if (drawing === newestDrawing) document.body.dataset.shown = `${episode.number}:${step}`;
}

function setPlaying(playing) {
  clearInterval(timer);
  timer = undefined;
  byId("play").textContent = playing ? "Pause" : "Play";
  if (!playing) return;
  if (slider.value === slider.max) slider.value = 0;
  show();
  timer = setInterval(() => {
    slider.stepUp();
    show();
    if (slider.value === slider.max) setPlaying(false);
  }, 1000 * setup.stepSeconds);
}

function chooseEpisode(step = 0) {
  setPlaying(false);
  episode = own.episodes.find((one) => one.number === Number(byId("episode").value));
  slider.max = episode.frames.length - 1;
  slider.value = step;
  byId("ending").hidden = !episode.ending;
  if (episode.ending) byId("ending").querySelector("img").src = episode.ending;
  if (!byId("values").hidden) drawCurve();
  show();
}

function listEpisodes() {
  const wanted = own.episodes.filter(({ outcome }) => ["", outcome].includes(byId("outcome").value));
  byId("episode").replaceChildren(...wanted.map((one) => new Option(`${one.number}: ${describe(one)}`, one.number)));
}

function goTo(number, step) {
  if (![...byId("episode").options].some((option) => Number(option.value) === number)) byId("outcome").value = "";
  listEpisodes();
  byId("episode").value = number;
  chooseEpisode(step);
}

function addPanel(parent, title, id) {
  const figure = add(parent, "figure"), caption = add(figure, "figcaption", title), canvas = add(figure, "canvas");
  if (id) canvas.id = id;
  return { caption, canvas };
}

function addMap(take, parent, map, id, absolute) {
  const stem = (key) => key.split("-").slice(0, 2).join();
  const family = take.maps.map(({ key }) => key).filter((key) => stem(key) === stem(map.key));
  take.panels.push({ ...map, ...addPanel(parent, map.title, id), absolute, family });
}

// Beside the views go an agent's masks, or else its first method's maps.
function layOut(take) {
  const section = add(byId("takes"), "section"), named = (id) => (take === own ? id : `other-${id}`);
  if (takes.length > 1) take.heading = add(section, "h2");
  const panels = Object.assign(add(section, "div"), { className: "panels" }), [first] = take.episodes[0].frames;
  if (first.outside) take.outside = addPanel(panels, "outside view", named("outside")).canvas;
  take.views = take.cameras.map(({ name }, number) => {
    const title = take.cameras.length > 1 ? name : "agent's view";
    return addPanel(panels, number === 0 && first.arrow ? `${title} and action` : title, number ? "" : named("view")).canvas;
  });
  take.panels = [];
  const method = ({ key }) => key.split("-")[0];
  const lead = take.maps.find((map) => map.absolute) ?? take.maps.find(({ key }) => key in take.episodes.at(-1).frames.at(-1).maps) ?? take.maps[0];
  for (const map of take.maps.filter((map) => method(map) === method(lead))) {
    addMap(take, panels, map, map.absolute ? named(map.key) : "", map.absolute);
  }
  take.sentence = Object.assign(add(section, "p"), { className: "sentence", id: named("sentence") });
}

function layOutMethods() {
  byId("otherMethods").hidden = own.maps.every((map) => map.absolute);
  if (byId("otherMethods").hidden) return;
  for (const branch of ["policy", "value"]) {
    own.cameras.forEach((_, camera) => {
      const row = Object.assign(add(byId("others"), "div"), { className: "panels small" });
      for (const map of own.maps.filter((map) => map.branch === branch && map.camera === camera)) {
        addMap(own, row, map, map.absolute ? "" : map.key, false);
      }
    });
  }
}

function listFailures() {
  const failed = own.episodes.filter((one) => one.failed);
  byId("failures").hidden = !failed.length;
  for (const cause of new Set(failed.map((one) => one.outcome))) {
    const alike = failed.filter((one) => one.outcome === cause);
    const item = add(byId("failures").querySelector("ul"), "li", `${cause} (${alike.length}): `);
    for (const { number } of alike) add(item, "button", number).onclick = () => goTo(number, 0);
  }
}

const scale = new ImageData(Uint8ClampedArray.from(setup.palette.flatMap((colour) => [...colour, 255])), 256);
byId("scale").getContext("2d").putImageData(scale, 0, 0);
const hasMasks = takes.some((take) => take.maps.some((map) => map.absolute));
byId("perFrame").parentElement.hidden = !hasMasks;
takes.forEach(layOut);
layOutMethods();
listFailures();
for (const outcome of new Set(own.episodes.map((one) => one.outcome))) byId("outcome").add(new Option(outcome));
const [firstFrame] = own.episodes[0].frames, [firstGrouping] = Object.values(firstFrame.intent ?? {});
byId("values").hidden = firstFrame.value === null;
byId("intent").hidden = !firstGrouping;
for (const name of Object.keys(firstGrouping?.alternatives ?? {})) byId("alternative").add(new Option(name));
byId("outcome").onchange = () => {
  listEpisodes();
  chooseEpisode();
};
byId("episode").onchange = () => chooseEpisode();
slider.oninput = byId("perFrame").onchange = byId("alternative").onchange = show;
byId("play").onclick = () => setPlaying(!timer);
byId("curve").onclick = (event) => {
  const x = event.clientX - byId("curve").getBoundingClientRect().left;
  slider.value = Math.round(((x - PLOT.left) / plotWidth()) * slider.max);
  show();
};
// After Back, a browser may put old values into the controls without telling anyone.
window.onresize = window.onpageshow = () => goTo(Number(byId("episode").value), Number(slider.value));
listEpisodes();
chooseEpisode();
