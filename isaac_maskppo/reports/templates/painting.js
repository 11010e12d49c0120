// Draws pictures, maps and actions on canvases.
const WIDTH = 440;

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

// `scale` is the colour, from 0 to 1, of the map's peak. Stretches the values and colours them afterwards, so that every colour shown is on the scale.
function paintMap(canvas, backdrop, camera, map, scale) {
  const context = paint(canvas, backdrop);
  context.fillStyle = `rgba(0, 0, 0, ${setup.opacity})`;
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (!map) return;
  const [rows, columns] = camera.grid;
  // The edge cells are repeated all round, so that the map can be moved to where the network's cells lie.
  const [left, upper, right, lower] = camera.box;
  const margin = 1 + Math.ceil(Math.max(0, -left, right - columns, lower - rows));
  const [cells, small] = [atob(map.cells), new ImageData(columns + 2 * margin, rows + 2 * margin)];
  const inside = (index, count) => Math.min(Math.max(index - margin, 0), count - 1);
  for (let at = 0; at < small.width * small.height; at++) {
    const cell = inside(Math.floor(at / small.width), rows) * columns + inside(at % small.width, columns);
    small.data.set([cells.charCodeAt(cell), 0, 0, 255], 4 * at);
  }
  const source = new OffscreenCanvas(small.width, small.height);
  source.getContext("2d").putImageData(small, 0, 0);
  const [top, bottom] = camera.rows.map((row) => Math.round((row * canvas.height) / backdrop.height));
  const layer = new OffscreenCanvas(WIDTH, bottom - top).getContext("2d", { willReadFrequently: true });
  const [wide, high] = [WIDTH / (right - left), (bottom - top) / (lower - upper)];
  layer.drawImage(source, -(margin + left) * wide, -(margin + upper) * high, small.width * wide, small.height * high);
  const pixels = layer.getImageData(0, 0, WIDTH, bottom - top);
  for (let at = 0; at < pixels.data.length; at += 4) {
    pixels.data.set(setup.palette[Math.round(pixels.data[at] * scale)], at);
  }
  layer.putImageData(pixels, 0, 0);
  context.globalCompositeOperation = "lighter";
  context.globalAlpha = setup.opacity;
  context.drawImage(layer.canvas, 0, top);
}

// No move draws nothing: a dot would pass for a game's ball.
function paintAction(context, frame) {
  if (!frame.arrow) return;
  const [x, y] = [context.canvas.width / 2, context.canvas.height / 2];
  const path = new Path2D();
  const head = (tipX, tipY, angle) => {
    for (const side of [-0.5, 0.5]) {
      path.moveTo(tipX, tipY);
      path.lineTo(tipX - 20 * Math.cos(angle + side), tipY - 20 * Math.sin(angle + side));
    }
  };
  const [right, down] = frame.arrow.map((share) => share * 120);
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
  for (const [colour, width] of [["black", 9], ["#56e0ff", 4]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width });
    context.stroke(path);
  }
}
