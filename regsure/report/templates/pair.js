// Each picture holds the fixed image in its red channel and the moving image in its green one.
const view = document.getElementById("view");

function redraw() {
  const mode = view.elements.mode.value, fade = Number(view.elements.fade.value), square = 48;
  document.querySelectorAll(".planes canvas").forEach((canvas) => canvas.remove());
  if (mode === "colours") return;
  for (const picture of document.querySelectorAll(".planes img")) {
    if (!picture.offsetParent || picture.closest(".tinted")) continue;
    const canvas = document.createElement("canvas"), context = canvas.getContext("2d");
    const width = (canvas.width = picture.naturalWidth), height = (canvas.height = picture.naturalHeight);
    context.drawImage(picture, 0, 0);
    const image = context.getImageData(0, 0, width, height), pixels = image.data;
    for (let i = 0; i < width * height; i++) {
      const tile = (Math.floor((i % width) / square) + Math.floor(i / width / square)) % 2;
      const share = mode === "fade" ? fade : tile;
      pixels.fill((1 - share) * pixels[4 * i] + share * pixels[4 * i + 1], 4 * i, 4 * i + 3);
    }
    context.putImageData(image, 0, 0);
    picture.after(canvas);
  }
}

function preview(row) {
  for (const other of row.parentNode.children) other.classList.toggle("selected", other === row);
  for (const stage of document.querySelectorAll(".after")) {
    stage.hidden = stage.dataset.candidate !== row.dataset.candidate;
    if (!stage.hidden) stage.scrollIntoView({ block: "nearest" });
  }
  redraw();
}

view.hidden = false;
view.addEventListener("input", (event) => {
  if (event.target.name === "fade") view.elements.mode.value = "fade";
  redraw();
});
for (const row of document.querySelectorAll("tr[data-candidate]")) {
  row.addEventListener("click", () => preview(row));
  row.addEventListener("keydown", (event) => event.key === "Enter" && preview(row));
}
