// The explain page. A take is one agent's episodes, and `own` is the first agent's.
const slider = byId("step");
const [own] = takes;
const CHARTS = [
  { key: "risk", title: "Risk", id: "risk", meaning: "How unlike the monitor's successful episodes this one is.", marks: "Above the dashed line it raises the alarm", threshold: setup.threshold },
  { key: "value", title: "Value", id: "curve", meaning: "The reward that the agent expects from each step on.", marks: "Rings mark its largest changes" },
];
let timer;
let linkTimer;
let newestDrawing = 0;

// With two agents on the page, whatever belongs to one of them says which.
const whose = (take) => (takes.length > 1 ? ` (${take.name})` : "");

const idOf = (take, id) => (take === own ? id : `other-${id}`);

const methodOf = ({ key }) => key.split("-")[0];

function describe(one) {
  return one.score === null || one.outcome.startsWith("score") ? one.outcome : `${one.outcome}, score ${+one.score.toFixed(2)}`;
}

// One agent's episode may be shorter than the other's. It then stays at its last frame.
const stepOf = (take, step) => Math.min(step, take.episode.frames.length - 1);
const frameOf = (take, step) => take.episode.frames[stepOf(take, step)];

async function picturesOf(frame) {
  const [outside, ...views] = await Promise.all([frame.outside && loaded(frame.outside), ...frame.views.map(loaded)]);
  return { outside, views, windows: await Promise.all(frame.windows.map(loaded)) };
}

function showTake(take, step, { outside, views, windows }) {
  const frame = frameOf(take, step);
  if (take.heading) {
    const over = stepOf(take, step) < step ? ` (its last step was ${stepOf(take, step)})` : "";
    take.heading.textContent = `${take.name}: ${describe(take.episode)}${over}`;
  }
  for (const chart of take.charts) {
    chart.scales.moveCursor(stepOf(take, step));
    chart.now.textContent = `At step ${stepOf(take, step)} it is ${brief(frame[chart.key])}.`;
  }
  take.sentence.textContent = frame.sentence;
  if (outside) paint(take.outside, outside);
  views.forEach((view, camera) => paint(take.views[camera], view));
  take.instruction.textContent = frame.instruction === null ? "" : `Instruction: “${frame.instruction}”`;
  take.windows.forEach(({ canvas, caption, title }, camera) => {
    caption.textContent = `${title}: ${frame.shares[camera]}% of the picture`;
    paint(canvas, windows[camera]);
  });
  for (const [name, image] of Object.entries(take.goals)) image.src = take.episode.goals[name];
  paintAction(take.views[0].getContext("2d"), frame);
  for (const { key, title, camera, absolute, canvas, caption, family } of take.panels) {
    const map = frame.maps[key], layout = take.cameras[camera];
    const highest = Math.max(...family.map((other) => frame.maps[other]?.peak ?? 0)); // over all cameras
    const remark = !map ? " (skipped)" : absolute ? `, peak ${map.peak.toFixed(2)}` : map.peak ? "" : " (all zero)";
    caption.textContent = title + remark + (map && frame.sincePlan ? `, from the plan at step ${stepOf(take, step) - frame.sincePlan}` : "");
    const scale = map && (absolute && !byId("perFrame").checked ? map.peak : map.peak / (highest || 1));
    paintMap(canvas, layout.backdrop === "view" ? views[camera] : outside, layout, map, scale);
  }
}

const isComplete = (frame) => own.maps.every(({ key }) => key in frame.maps);

function offerCompleteFrame(frame) {
  if (isComplete(frame) && document.activeElement === byId("nearest")) slider.focus({ preventScroll: true });
  byId("skipped").hidden = isComplete(frame);
  if (byId("skipped").hidden) return;
  const source = [own.episode, ...own.episodes].find((one) => isComplete(one.frames[0]));
  const last = source.frames.findLastIndex(isComplete);
  byId("nearest").textContent = `Go to ${source === own.episode ? "" : `episode ${source.number}, `}step ${last}`;
  byId("nearest").onclick = () => goTo(source.number, last);
}

// Nothing changes until every picture is ready, so the page never shows two moments at once.
async function show() {
  const step = Number(slider.value);
  const drawing = ++newestDrawing;
  const pictures = await Promise.all(takes.map((take) => picturesOf(frameOf(take, step))));
  if (drawing !== newestDrawing) return;
  const frame = frameOf(own, step);
  const value = takes.length > 1 || frame.value === null ? "" : `, value ${brief(frame.value)}`;
  byId("position").textContent = `step ${step}${value}`;
  byId("high").textContent = byId("perFrame").checked || !hasMasks ? "peak" : "1";
  if (frame.intent) showIntent(frame.intent);
  offerCompleteFrame(frame);
  takes.forEach((take, k) => showTake(take, step, pictures[k]));
  showJoints(step);
  keepPlace(step);
  document.body.dataset.shown = `${own.episode.number}:${step}`;
}

// The address follows a moment later, since browsers limit how often it may change.
function keepPlace(step) {
  const place = new URLSearchParams({ episode: own.episode.number, step });
  for (const { filter } of takes) if (filter.value) place.set(filter.id, filter.value);
  byId("link").hash = place;
  clearTimeout(linkTimer);
  linkTimer = setTimeout(() => history.replaceState(null, "", `#${place}`), 100);
}

// Whatever the address gets wrong falls back to the start.
function goToPlace() {
  clearTimeout(linkTimer);
  const place = new URLSearchParams(location.hash.slice(1));
  for (const { filter } of takes) filter.selectedIndex = Math.max(0, [...filter.options].findIndex(({ value }) => value === place.get(filter.id)));
  const episode = own.episodes.find(({ number }) => String(number) === place.get("episode"));
  goTo((episode ?? own.episodes[0]).number, (episode && parseInt(place.get("step"))) || 0);
}

function goToStep(step) {
  slider.value = step;
  show();
}

function pause() {
  clearTimeout(timer);
  timer = undefined;
  byId("play").textContent = "Play";
}

// Each step waits until the one before is drawn: on a slow machine, a fixed beat would overtake every drawing.
function playOn() {
  const drawn = show();
  if (slider.value === slider.max) return pause();
  const mine = setTimeout(async () => {
    await drawn;
    if (timer !== mine) return;
    slider.stepUp();
    playOn();
  }, 1000 * setup.stepSeconds);
  timer = mine;
}

function play() {
  if (slider.value === slider.max) slider.value = 0;
  byId("play").textContent = "Pause";
  playOn();
}

function drawCharts() {
  for (const take of takes) {
    for (const chart of take.charts) {
      const values = take.episode.frames.map((frame) => frame[chart.key]);
      chart.scales = drawValues(chart.svg, values, Number(slider.max), chart.threshold);
      chart.scales.moveCursor(stepOf(take, Number(slider.value)));
    }
  }
  drawJoints();
}

function showEndings() {
  byId("endings").hidden = takes.every((take) => !take.episode.ending);
  const panels = byId("endings").querySelector(".panels");
  panels.replaceChildren();
  for (const take of takes.filter((take) => take.episode.ending)) {
    const figure = add(panels, "figure");
    add(figure, "figcaption", (takes.length > 1 ? `${take.name}: ` : "") + describe(take.episode));
    Object.assign(add(figure, "img"), { src: take.episode.ending, alt: "The end of the episode" });
  }
}

function chooseEpisode(step = 0) {
  pause();
  for (const take of takes) take.episode = take.episodes.find((one) => one.number === Number(byId("episode").value));
  slider.max = Math.max(...takes.map((take) => take.episode.frames.length)) - 1;
  slider.value = step;
  showEndings();
  layOutJoints(own.episode.tracking);
  drawCharts();
  show();
}

const ANY_FAILURE = "any failure";
const episodeOf = (take, number) => take.episodes.find((one) => one.number === number);

function isListed(number) {
  return takes.every((take) => {
    const { outcome, failed } = episodeOf(take, number);
    return ["", outcome, failed && ANY_FAILURE].includes(take.filter.value);
  });
}

function listEpisodes() {
  const results = (number) => takes.map((take) => describe(episodeOf(take, number))).join(" against ");
  const numbers = own.episodes.map(({ number }) => number).filter(isListed);
  byId("episode").replaceChildren(...numbers.map((number) => new Option(`${number}: ${results(number)}`, number)));
}

function goTo(number, step) {
  if (!isListed(number)) for (const { filter } of takes) filter.value = "";
  listEpisodes();
  byId("episode").value = number;
  chooseEpisode(step);
}

// Two agents' filters apply together, unless that would leave no episode.
function layOutFilter(take) {
  take.filter = byId(idOf(take, "outcome"));
  const outcomes = new Set(take.episodes.map((one) => one.outcome));
  take.filter.parentElement.hidden = outcomes.has("recorded");
  take.filter.parentElement.querySelector("span").textContent = whose(take);
  if (takes.length > 1 && take.episodes.some((one) => one.failed)) take.filter.add(new Option(ANY_FAILURE));
  for (const outcome of outcomes) take.filter.add(new Option(outcome));
  take.filter.onchange = () => {
    if (!own.episodes.some(({ number }) => isListed(number))) takes.find((other) => other !== take).filter.value = "";
    listEpisodes();
    chooseEpisode();
  };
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
  const section = add(byId("takes"), "section"), named = (id) => idOf(take, id);
  if (takes.length > 1) take.heading = add(section, "h2");
  const panels = Object.assign(add(section, "div"), { className: "panels" }), [first] = take.episodes[0].frames;
  if (first.outside) take.outside = addPanel(panels, "outside view", named("outside")).canvas;
  take.views = take.cameras.map(({ name }, number) => {
    const title = take.cameras.length > 1 ? name : first.windows.length ? "camera" : "agent's view";
    return addPanel(panels, number === 0 && first.arrow ? `${title} and action` : title, number ? "" : named("view")).canvas;
  });
  take.windows = first.windows.map((_, number) => {
    const title = take.cameras.length > 1 ? `its windows on ${take.cameras[number].name}` : "its windows";
    return { title, ...addPanel(panels, title, number ? "" : named("windows")) };
  });
  take.goals = {};
  for (const name of Object.keys(take.episodes[0].goals)) {
    const figure = add(panels, "figure");
    add(figure, "figcaption", `“${name}”, which it also reads`);
    take.goals[name] = Object.assign(add(figure, "img"), { alt: name });
  }
  take.panels = [];
  const lead = take.maps.find((map) => map.absolute) ?? take.maps.find(({ key }) => key in take.episodes.at(-1).frames.at(-1).maps) ?? take.maps[0];
  for (const map of take.maps.filter((map) => methodOf(map) === methodOf(lead))) {
    addMap(take, panels, map, map.absolute ? named(map.key) : "", map.absolute);
  }
  take.instruction = Object.assign(add(section, "div"), { id: named("instruction") });
  take.sentence = Object.assign(add(section, "p"), { className: "sentence", id: named("sentence") });
}

// Each agent has a chart of its own, since two agents' values need not be on one scale.
function layOutChart(take, { key, title, id, meaning, marks, threshold }) {
  const section = add(byId("values"), "section");
  add(section, "h2", title + whose(take));
  const chart = { key, threshold };
  chart.svg = Object.assign(addChart(section, `${title} at each step`, chart), { id: idOf(take, id) });
  const note = Object.assign(add(section, "p", `${meaning} `), { className: "note" });
  chart.now = add(note, "span");
  note.append(` ${marks}; click the chart to go to a step.`);
  return chart;
}

// A click goes to the step under it, by the scales that `chart` then has.
function addChart(parent, label, chart) {
  const svg = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
  for (const [name, value] of Object.entries({ class: "curve", role: "img", "aria-label": label })) svg.setAttribute(name, value);
  svg.onclick = (event) => goToStep(chart.scales.stepAt(event.clientX - svg.getBoundingClientRect().left));
  return svg;
}

function layOutMethods() {
  byId("otherMethods").hidden = own.maps.every((map) => map.absolute);
  if (new Set(own.maps.map(methodOf)).size < 2) {
    byId("methodsHeading").textContent = "Reading the maps"; // which stand beside the views already
    return;
  }
  for (const branch of ["policy", "value"]) {
    own.cameras.forEach((_, camera) => {
      const row = Object.assign(add(byId("others"), "div"), { className: "panels small" });
      for (const map of own.maps.filter((map) => map.branch === branch && map.camera === camera)) {
        addMap(own, row, map, map.absolute ? "" : map.key, false);
      }
    });
  }
}

function listFailures(take) {
  const failed = take.episodes.filter((one) => one.failed), section = byId(idOf(take, "failures"));
  section.hidden = !failed.length;
  section.querySelector("strong").textContent = `Failures, by cause${whose(take)}`;
  for (const cause of new Set(failed.map((one) => one.outcome))) {
    const alike = failed.filter((one) => one.outcome === cause);
    const item = add(section.querySelector("ul"), "li", `${cause} (${alike.length}): `);
    for (const { number } of alike) add(item, "button", number).onclick = () => goTo(number, 0);
  }
}

const scale = new ImageData(Uint8ClampedArray.from(setup.palette.flatMap((colour) => [...colour, 255])), 256);
byId("scale").getContext("2d").putImageData(scale, 0, 0);
const hasMasks = takes.some((take) => take.maps.some((map) => map.absolute));
byId("perFrame").parentElement.hidden = !hasMasks;
for (const span of document.querySelectorAll(".whose")) span.textContent = whose(own);
takes.forEach(layOut);
for (const take of takes) {
  take.charts = CHARTS.filter(({ key }) => take.episodes[0].frames[0][key] !== null).map((kind) => layOutChart(take, kind));
}
layOutMethods();
takes.forEach(listFailures);
takes.forEach(layOutFilter);
const firstIntent = own.episodes[0].frames[0].intent;
byId("intent").hidden = !firstIntent;
if (firstIntent) layOutIntent(firstIntent);
byId("actions").querySelector("details").ontoggle = drawJoints;
byId("episode").onchange = () => chooseEpisode();
slider.oninput = byId("perFrame").onchange = byId("alternative").onchange = show;
byId("play").onclick = () => (timer ? pause() : play());
window.onresize = drawCharts;
// After Back, a browser may put old values into the controls without telling anyone.
window.onpageshow = (event) => event.persisted && goToPlace();
window.onhashchange = goToPlace;
goToPlace();
