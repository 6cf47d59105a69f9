(async () => {
  const data = JSON.parse(document.getElementById("viewer-data").textContent), root = document.getElementById("viewer");
  const control = (name) => root.querySelector(`[name=${name}]`), modes = root.querySelector("form").elements.mode;
  const spacing = [0, 1, 2].map((axis) => Math.hypot(...data.toWorld.slice(0, 3).map((row) => row[axis])));
  const hot = data.modalities.map((modality) => modality === "PET"), windows = [];
  const rounded = (value, digits) => Number(value.toPrecision(digits));
  let cursor, centre, isWaiting = false;

  function goTo(position, recentre) {
    cursor = position.map((index, axis) => clamp(index, 0, data.size[axis] - 1));
    if (recentre) centre = cursor;
    redraw();
  }

  // The part of a plane that a canvas shows: all of it, or when zoomed the part around `centre`.
  function viewOf({ across, down, flip }) {
    const pixels = data.planes.length > 1 ? 440 : 720, normal = 3 - across - down, zoom = Number(control("zoom").value);
    const pixel = Math.max(...[across, down].map((axis) => data.size[axis] * spacing[axis])) / pixels / zoom;
    const [x, y] = [[across, 1], [down, flip]].map(([axis, sign]) => {
      const step = pixel / spacing[axis], count = clamp(Math.floor(data.size[axis] / step), 1, pixels);
      const half = (count * step) / 2, middle = clamp(centre[axis], half - 0.5, data.size[axis] - 0.5 - half);
      const toIndex = (at) => middle + sign * step * (at - count / 2);
      const indices = Float64Array.from({ length: count }, (_, at) => toIndex(at + 0.5));
      return { count, indices, toIndex, toPixel: (index) => (index - middle) / (sign * step) + count / 2 };
    });
    return {
      across, down, normal, size: data.size, slice: Math.round(cursor[normal]),
      width: x.count, height: y.count, columns: x.indices, rows: y.indices,
      toPixel: (point) => [x.toPixel(point[across]), y.toPixel(point[down])],
      toPosition: (i, j) => Object.assign([...cursor], { [across]: x.toIndex(i), [down]: y.toIndex(j) }),
    };
  }

  // The maps and all that is drawn on the moving image belong to the result, and not to the images as they were.
  function shown() {
    const before = control("before").checked;
    const visible = (layers) => layers.filter(({ moves }) => control("outlines").checked && !(before && moves));
    const map = before ? undefined : data.maps[control("map").value];
    return { before, map, outlines: visible(data.outlines), points: visible(data.points) };
  }

  function drawPlane(element, plane) {
    const view = viewOf(plane), canvas = element.querySelector("canvas"), { before, map, outlines, points } = shown();
    const context = Object.assign(canvas, { width: view.width, height: view.height }).getContext("2d");
    const picture = context.createImageData(view.width, view.height);
    const [fixed, moving] = [0, before ? 2 : 1].map((index, side) => windowed(data.images[index], view, windows[side]));
    fuse(picture.data, fixed, moving, view, { mode: modes.value, fade: Number(control("fade").value), hot });
    if (map) tint(picture.data, map, view);
    for (const layer of outlines) outline(picture.data, layer, view);
    context.putImageData(picture, 0, 0);
    for (const list of points) markPoints(context, list, view);
    if (control("cross").checked) markCursor(context, view, cursor);
    const count = data.size[view.normal];
    Object.assign(element.querySelector("input"), { max: count - 1, value: view.slice, hidden: count === 1 });
    element.querySelector(".plane").textContent = (plane.name === "Image" ? "" : plane.name) + (before ? " BEFORE" : "");
  }

  function describe() {
    const { before, map, outlines, points } = shown();
    const images = modes.value === "colours" ? [["Fixed", [255, 0, 255]], ["Moving", [0, 200, 0]]] : [];
    const entries = new Map([...images, ...[...outlines, ...points].map(({ name, colour }) => [name, colour]), ...(map?.legend ?? [])]);
    document.getElementById("legend").replaceChildren(...[...entries].map(([name, colour]) =>
      Object.assign(document.createElement("span"), { className: "band", textContent: name, style: `border-color: rgb(${colour})` })));
    const world = data.toWorld.slice(0, 3).map((row) => row[3] + cursor.reduce((sum, index, axis) => sum + index * row[axis], 0));
    const place = data.sides
      ? world.map((value, axis) => `${data.sides[axis][Number(value >= 0)]} ${Math.abs(value).toFixed(1)}`)
      : world.slice(0, data.size[2] > 1 ? 3 : 2).map((value, axis) => `${"xyz"[axis]} ${rounded(value, 4)}`);
    const readings = (before ? [] : data.maps).map((layer) => {
      const here = { ...viewOf(data.planes[0]), width: 1, height: 1 };
      const [code] = codes(layer, { ...here, columns: [cursor[here.across]], rows: [cursor[here.down]] });
      return `${layer.name}: ${layer.texts[code]}`;
    });
    document.getElementById("probe").textContent = [`At ${place.join(", ")} mm`, ...readings].join(" · ");
  }

  function redraw() {
    if (isWaiting) return;
    isWaiting = true;
    root.ariaBusy = true;
    setTimeout(() => {
      isWaiting = false;
      root.querySelectorAll(".view").forEach((element, index) => drawPlane(element, data.planes[index]));
      describe();
      root.ariaBusy = false;
    });
  }

  function connectPlane(element, plane) {
    const canvas = element.querySelector("canvas"), normal = 3 - plane.across - plane.down;
    const toSlice = (slice) => goTo(Object.assign([...cursor], { [normal]: slice }));
    const step = (event, by) => {
      if (!by || data.size[normal] === 1) return;
      event.preventDefault();
      toSlice(Math.round(cursor[normal]) + by);
    };
    canvas.onwheel = (event) => event.ctrlKey || step(event, -Math.sign(event.deltaY));
    canvas.onkeydown = (event) => step(event, { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 }[event.key]);
    element.querySelector("input").oninput = ({ target }) => toSlice(Number(target.value));
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const box = canvas.getBoundingClientRect(), scale = Math.max(canvas.width / box.width, canvas.height / box.height);
      const x = (event.offsetX - box.width / 2) * scale + canvas.width / 2;
      goTo(viewOf(plane).toPosition(x, (event.offsetY - box.height / 2) * scale + canvas.height / 2));
    };
    canvas.onpointerup = () => goTo(cursor, true);
  }

  function connectWindow(form, side) {
    const { values, window: automatic } = data.images[side], fields = form.elements;
    const set = (ends, typed) => {
      windows[side] = ends;
      ["low", "high"].forEach((name, end) => {
        if (typed !== name) fields[name].value = rounded(ends[end], 4);
        fields[`${name}Code`].value = values.findLastIndex((value) => value <= ends[end]);
      });
    };
    form.oninput = ({ target: { name, value } }) => {
      if (name === "preset") return set(value ? value.split(" ").map(Number) : automatic);
      const changed = name.endsWith("Code") ? values[value] : Number(value);
      fields.preset.selectedIndex = -1;
      set(Object.assign([...windows[side]], { [Number(name.startsWith("high"))]: changed }), name);
    };
    set(automatic);
  }

  root.ariaBusy = true;
  await Promise.all([...data.images, ...data.outlines, ...data.maps].map(unpack));
  root.querySelectorAll(".view").forEach((element, index) => connectPlane(element, data.planes[index]));
  root.querySelectorAll("form.window").forEach(connectWindow);
  for (const button of root.querySelectorAll("button")) button.onclick = () => goTo(data.places[button.value][1], true);
  root.onsubmit = (event) => event.preventDefault();
  root.oninput = ({ target: { name, value } }) => {
    if (name === "fade" || (name === "map" && value && modes.value === "colours")) modes.value = "fade";
    if (name === "zoom") centre = cursor;
    redraw();
  };
  if (hot.includes(true)) modes.value = "fade";
  goTo(data.places[0][1], true);
})();
