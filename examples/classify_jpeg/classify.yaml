description: Wraps the frozen network.pb, to take a JPEG file's bytes and give the best labels.

params: {top: 3}

subgraphs:
  network: {file: network.pb, inputs: [images], outputs: [logits]}

inputs:
  jpeg: string[]

nodes:
  pixels: DecodeJpeg(jpeg, channels=3)
  resized: ResizeBilinear(pixels[None], size=[32, 32], half_pixel_centers=true)
  scored: network(resized / 255)
  best: TopKV2(softmax(scored.logits[0]), k=$top)
  labels: {use: std.lookup, x: best.indices, vocabulary: {file: labels.txt}}

outputs: {labels: labels, probabilities: best.values}
