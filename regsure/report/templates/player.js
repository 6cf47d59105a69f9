(async () => {
  const data = JSON.parse(document.getElementById("player-data").textContent), root = document.getElementById("player");
  const { play, frame, doubt } = root.querySelector("form").elements, FRAMES_A_SECOND = 12;
  let timer = null;

  function show(place) {
    frame.value = place;
    root.querySelector("output").textContent = data.captions[place];
    root.querySelectorAll("canvas").forEach((canvas, side) => {
      const { size: [width, height], voxels } = data.sides[side], picture = new ImageData(width, height);
      picture.data.fill(255);
      for (let at = 0; at < width * height; at++) picture.data.fill(voxels[place * width * height + at], 4 * at, 4 * at + 3);
      Object.assign(canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
    });
  }

  function run(isPlaying) {
    clearInterval(timer);
    timer = isPlaying ? setInterval(() => show((frame.valueAsNumber + 1) % data.captions.length), 1000 / FRAMES_A_SECOND) : null;
    play.textContent = isPlaying ? "Pause" : "Play";
  }

  root.ariaBusy = true;
  await Promise.all(data.sides.map(unpack));
  play.onclick = () => run(timer === null);
  frame.oninput = () => (run(false), show(frame.valueAsNumber));
  doubt.onclick = () => {
    run(false);
    show(data.doubted[(data.doubted.indexOf(frame.valueAsNumber) + 1) % data.doubted.length]);
  };
  show(0);
  root.ariaBusy = false;
})();
