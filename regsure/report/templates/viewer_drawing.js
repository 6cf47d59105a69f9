// Drawing one plane. A position is a continuous index into the images' box, and coarser layers fill the same box.
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const CHECKER_SQUARES = 8, MARK_REACH = 1.5; // Across a view; in slices.

// Where each column and each row of a view falls in a layer: two offsets, and the second one's share.
function lookups(layer, view) {
  const strides = [1, layer.size[0], layer.size[0] * layer.size[1]];
  const scaled = (axis, index) => clamp(((index + 0.5) * layer.size[axis]) / view.size[axis] - 0.5, 0, layer.size[axis] - 1);
  const slice = Math.round(scaled(view.normal, view.slice)) * strides[view.normal];
  return [[view.across, view.columns, slice], [view.down, view.rows, 0]].map(([axis, indices, base]) => {
    const at = indices.map((index) => scaled(axis, index));
    return {
      first: Int32Array.from(at, (index) => base + Math.floor(index) * strides[axis]),
      second: Int32Array.from(at, (index) => base + Math.ceil(index) * strides[axis]),
      nearest: Int32Array.from(at, (index) => base + Math.round(index) * strides[axis]),
      share: at.map((index) => index % 1),
    };
  });
}

// Brightness from 0 to 1.
function windowed(layer, view, [low, high]) {
  const shades = Float32Array.from(layer.values, (value) => clamp((value - low) / (high - low || 1e-30), 0, 1));
  const [x, y] = lookups(layer, view), voxels = layer.voxels, out = new Float32Array(view.width * view.height);
  const along = (row, i) => shades[voxels[row + x.first[i]]] * (1 - x.share[i]) + shades[voxels[row + x.second[i]]] * x.share[i];
  for (let j = 0, to = 0; j < view.height; j++) {
    for (let i = 0; i < view.width; i++) out[to++] = along(y.first[j], i) * (1 - y.share[j]) + along(y.second[j], i) * y.share[j];
  }
  return out;
}

function codes(layer, view) {
  const [x, y] = lookups(layer, view), out = new Uint8Array(view.width * view.height);
  for (let j = 0, to = 0; j < view.height; j++) {
    for (let i = 0; i < view.width; i++) out[to++] = layer.voxels[y.nearest[j] + x.nearest[i]];
  }
  return out;
}

// A channel of grey or, for PET, of black through red and yellow to white.
const shade = (value, channel, isHot) => (isHot ? clamp(3 * value - channel, 0, 1) : value);

function fuse(pixels, fixed, moving, view, { mode, fade, hot }) {
  const square = Math.max(view.width, view.height) / CHECKER_SQUARES;
  for (let j = 0, at = 0; j < view.height; j++) {
    for (let i = 0; i < view.width; i++, at++) {
      const share = mode === "fade" ? fade : (Math.floor(i / square) + Math.floor(j / square)) % 2;
      for (let channel = 0; channel < 3; channel++) {
        let value;
        if (mode === "colours") value = channel === 1 ? moving[at] : fixed[at];
        else if (mode === "difference") value = (1 + moving[at] - fixed[at]) / 2;
        else value = (1 - share) * shade(fixed[at], channel, hot[0]) + share * shade(moving[at], channel, hot[1]);
        pixels[4 * at + channel] = 255 * value;
      }
      pixels[4 * at + 3] = 255;
    }
  }
}

function tint(pixels, map, view) {
  codes(map, view).forEach((code, at) => {
    const colour = map.tints[code];
    for (let channel = 0; channel < 3; channel++) pixels[4 * at + channel] += colour[3] * (colour[channel] - pixels[4 * at + channel]);
  });
}

function outline(pixels, layer, view) {
  const labels = codes(layer, view), { width, height } = view;
  for (let at = 0; at < width * (height - 1); at++) {
    const isEdge = labels[at] !== labels[at + width] || ((at + 1) % width && labels[at] !== labels[at + 1]);
    if (isEdge) for (const beside of [0, 1, width]) pixels.set(layer.colour, 4 * (at + beside));
  }
}

function markPoints(context, { at, names, colour, moves }, view) {
  context.strokeStyle = context.fillStyle = `rgb(${colour})`;
  context.font = "12px sans-serif";
  at.forEach((point, index) => {
    if (point.includes(null) || Math.abs(point[view.normal] - view.slice) > MARK_REACH) return;
    const [x, y] = view.toPixel(point);
    context.beginPath();
    context.arc(x, y, moves ? 2.5 : 5, 0, 2 * Math.PI);
    context.stroke();
    context.fillText(names[index] ?? "", x + 8, y - 5);
  });
}

function markCursor(context, view, cursor) {
  const [x, y] = view.toPixel(cursor);
  context.strokeStyle = "#fffb";
  context.beginPath();
  for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    context.moveTo(x + 10 * dx, y + 10 * dy);
    context.lineTo(x + 24 * dx, y + 24 * dy);
  }
  context.stroke();
}
