// Gives a stack from regsure.report.mosaic its `voxels`, with x running fastest.
async function unpack(stack) {
  const picture = new Image(), [width, height, depth] = stack.size;
  await new Promise((onload, onerror) => Object.assign(picture, { onload, onerror, src: stack.source }));
  const canvas = Object.assign(document.createElement("canvas"), { width: picture.width, height: picture.height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0);
  const pixels = context.getImageData(0, 0, canvas.width, canvas.height).data, columns = canvas.width / width;
  const voxels = (stack.voxels = new Uint8Array(width * height * depth));
  for (let z = 0, to = 0; z < depth; z++) {
    for (let y = 0; y < height; y++) {
      const row = (Math.floor(z / columns) * height + y) * canvas.width + (z % columns) * width;
      for (let x = 0; x < width; x++) voxels[to++] = pixels[4 * (row + x)];
    }
  }
}
