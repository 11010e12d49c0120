const byId = (id) => document.getElementById(id);
const slider = byId("step");
const WIDTH = 440;
const PLOT = { left: 55, right: 945, top: 22, bottom: 125 };
let episode, timer, newestDrawing = 0;

function add(parent, tag, text) {
  const element = parent.appendChild(document.createElement(tag));
  if (text !== undefined) element.textContent = text;
  return element;
}

async function loaded(source) {
  const image = new Image();
  image.src = source;
  await image.decode();
  return image;
}

function paint(canvas, image) {
  canvas.width = WIDTH;
  canvas.height = Math.round((WIDTH * image.height) / image.width);
  const context = canvas.getContext("2d");
  context.imageSmoothingEnabled = image.width > WIDTH;
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return context;
}

// Stretches the values and colours them afterwards, so that every colour shown is on the scale.
function paintMap(canvas, backdrop, map, absolute) {
  const context = paint(canvas, backdrop);
  context.fillStyle = `rgba(0, 0, 0, ${setup.opacity})`;
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (!map) return;
  const [rows, columns] = setup.grid;
  // The edge cells are repeated all round, so that the map can be shifted to where the network's cells lie.
  const [cells, small] = [atob(map.cells), new ImageData(columns + 2, rows + 2)];
  const inside = (index, count) => Math.min(Math.max(index - 1, 0), count - 1);
  for (let at = 0; at < small.width * small.height; at++) {
    const cell = inside(Math.floor(at / small.width), rows) * columns + inside(at % small.width, columns);
    small.data.set([cells.charCodeAt(cell), 0, 0, 255], 4 * at);
  }
  const source = new OffscreenCanvas(small.width, small.height);
  source.getContext("2d").putImageData(small, 0, 0);
  const [top, bottom] = setup.rows.map((row) => Math.round((row * canvas.height) / backdrop.height));
  const layer = new OffscreenCanvas(WIDTH, bottom - top).getContext("2d", { willReadFrequently: true });
  const [wide, high, start] = [WIDTH / columns, (bottom - top) / rows, setup.shift - 1];
  layer.drawImage(source, start * wide, start * high, small.width * wide, small.height * high);
  const pixels = layer.getImageData(0, 0, WIDTH, bottom - top);
  for (let at = 0; at < pixels.data.length; at += 4) {
    pixels.data.set(setup.palette[Math.round(pixels.data[at] * (absolute ? map.peak : 1))], at);
  }
  layer.putImageData(pixels, 0, 0);
  context.globalCompositeOperation = "lighter";
  context.globalAlpha = setup.opacity;
  context.drawImage(layer.canvas, 0, top);
}

function paintAction(context, frame) {
  const [x, y] = [context.canvas.width / 2, context.canvas.height / 2];
  const path = new Path2D();
  const head = (tipX, tipY, angle) => {
    for (const side of [-0.5, 0.5]) {
      path.moveTo(tipX, tipY);
      path.lineTo(tipX - 20 * Math.cos(angle + side), tipY - 20 * Math.sin(angle + side));
    }
  };
  const [right, down] = frame.arrow.map((share) => share * 120);
  path.arc(x, y, 3, 0, 2 * Math.PI);
  if (Math.hypot(right, down) > 8) {
    path.moveTo(x, y);
    path.lineTo(x + right, y + down);
    head(x + right, y + down, Math.atan2(down, right));
  }
  if (Math.abs(frame.turn) > 0.08) {
    const [radius, start, end] = [190, -Math.PI / 2, -Math.PI / 2 - 0.7 * frame.turn];
    path.moveTo(x, y - radius);
    path.arc(x, y, radius, start, end, frame.turn > 0);
    head(x + radius * Math.cos(end), y + radius * Math.sin(end), end - (Math.sign(frame.turn) * Math.PI) / 2);
  }
  context.lineCap = "round";
  for (const [colour, width] of [["black", 9], ["white", 4]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width });
    context.stroke(path);
  }
}

const plotX = (step) => PLOT.left + ((PLOT.right - PLOT.left) * step) / Math.max(1, episode.frames.length - 1);

function drawCurve() {
  const curve = byId("curve");
  const shape = (tag, attributes, text) => {
    const element = curve.appendChild(document.createElementNS(curve.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text ?? "";
  };
  const values = episode.frames.map((frame) => frame.value);
  const low = values.reduce((a, b) => Math.min(a, b), 0), high = values.reduce((a, b) => Math.max(a, b), 1);
  const plotY = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - low)) / (high - low);
  curve.replaceChildren();
  for (const level of [low, high]) {
    shape("line", { x1: PLOT.left, x2: PLOT.right, y1: plotY(level), y2: plotY(level), stroke: "#ddd" });
    shape("text", { x: PLOT.left - 8, y: plotY(level) + 4, "text-anchor": "end" }, level.toFixed(2));
  }
  shape("text", { x: PLOT.left, y: 145 }, "step 0");
  shape("text", { x: PLOT.right, y: 145, "text-anchor": "end" }, `step ${values.length - 1}`);
  const points = values.map((value, step) => `${plotX(step)},${plotY(value)}`).join(" ");
  shape("polyline", { points, fill: "none", stroke: "#0072b2", "stroke-width": 2 });
  const changes = values.slice(1).map((value, before) => ({ step: before + 1, by: value - values[before] }));
  for (const { step, by } of changes.sort((a, b) => Math.abs(b.by) - Math.abs(a.by)).slice(0, 3)) {
    const [cx, cy] = [plotX(step), plotY(values[step])];
    shape("circle", { cx, cy, r: 6, fill: "none", stroke: "#d55e00", "stroke-width": 2, "data-step": step });
    shape("text", { x: cx, y: cy - 10, "text-anchor": "end" }, (by > 0 ? "+" : "") + by.toFixed(2));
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
    add(box, "p", grouping.own.sentence).className = "note";
    add(box, "p", other.contrast).className = "contrast";
  }
}

async function show() {
  const step = Number(slider.value), frame = episode.frames[step], drawing = ++newestDrawing;
  byId("position").textContent = `step ${step}, value ${frame.value.toFixed(2)}`;
  byId("sentence").textContent = frame.sentence;
  byId("high").textContent = byId("perFrame").checked ? "peak" : "1";
  for (const end of ["x1", "x2"]) byId("cursor").setAttribute(end, plotX(step));
  showIntent(frame.intent);
  const images = { outside: await loaded(frame.outside), view: await loaded(frame.view) };
  if (drawing !== newestDrawing) return;
  paint(byId("outside"), images.outside);
  paintAction(paint(byId("view"), images.view), frame);
  for (const { key, title, absolute, canvas, caption } of setup.maps) {
    const map = frame.maps[key];
    const remark = !map ? " (not computed)" : absolute ? `, peak ${map.peak.toFixed(2)}` : map.peak ? "" : " (all zero)";
    caption.textContent = title + remark;
    paintMap(canvas, images[setup.backdrop], map, absolute && !byId("perFrame").checked);
  }
  document.body.dataset.shown = `${episode.number}:${step}`;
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

function chooseEpisode() {
  setPlaying(false);
  episode = episodes[byId("episode").value];
  slider.max = episode.frames.length - 1;
  slider.value = 0;
  byId("ending").hidden = !episode.ending;
  if (episode.ending) byId("ending").querySelector("img").src = episode.ending;
  drawCurve();
  show();
}

function filterEpisodes() {
  const wanted = episodes.filter(({ outcome }) => ["", outcome].includes(byId("outcome").value));
  byId("episode").replaceChildren(...wanted.map(({ number, outcome }) => new Option(`${number}: ${outcome}`, number)));
  chooseEpisode();
}

const scale = new ImageData(Uint8ClampedArray.from(setup.palette.flatMap((colour) => [...colour, 255])), 256);
byId("scale").getContext("2d").putImageData(scale, 0, 0);
for (const map of setup.maps) {
  const figure = add(byId(map.absolute ? "main" : "others"), "figure");
  Object.assign(map, { caption: add(figure, "figcaption"), canvas: add(figure, "canvas") });
  map.canvas.id = map.key.replace(" ", "-");
  if (!map.absolute) byId("otherMethods").hidden = false;
}
for (const outcome of new Set(episodes.map((one) => one.outcome))) byId("outcome").add(new Option(outcome));
const [firstGrouping] = Object.values(episodes[0].frames[0].intent ?? {});
byId("intent").hidden = !firstGrouping;
for (const name of Object.keys(firstGrouping?.alternatives ?? {})) byId("alternative").add(new Option(name));
byId("outcome").onchange = filterEpisodes;
byId("episode").onchange = chooseEpisode;
slider.oninput = byId("perFrame").onchange = byId("alternative").onchange = show;
byId("play").onclick = () => setPlaying(!timer);
byId("curve").onclick = (event) => {
  const box = byId("curve").getBoundingClientRect();
  const x = ((event.clientX - box.left) * 960) / box.width;
  slider.value = Math.round(((x - PLOT.left) / (PLOT.right - PLOT.left)) * slider.max);
  show();
};
filterEpisodes();
