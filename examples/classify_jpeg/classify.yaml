description: Wraps the frozen network.pb, to take a JPEG file's bytes and give the best labels.

params: {top: 3}

subgraphs:
  network: {file: network.pb, inputs: [images], outputs: [logits]}

inputs:
  jpeg: string[]

nodes:
  pixels: {op: DecodeJpeg, contents: jpeg, channels: 3}
  resized:
    op: ResizeBilinear
    images: {op: ExpandDims, input: pixels, axis: 0}
    size: [32, 32]
    half_pixel_centers: true
  scored: {use: network, images: {op: RealDiv, x: resized, y: 255}}
  chances: {op: Softmax, logits: {op: Squeeze, input: scored.logits, axis: [0]}}
  best: {op: TopKV2, input: chances, k: $top}

  names: {op: HashTableV2, key_dtype: int64, value_dtype: string}
  read_names:
    op: InitializeTableFromTextFileV2
    table_handle: names
    filename: {asset: labels.txt}
    key_index: -1    # a line's number
    value_index: -2  # the whole line
  labels:
    op: LookupTableFindV2
    table_handle: names
    keys: {op: Cast, x: best.indices, DstT: int64}
    default_value: {value: unknown}

init: [read_names]

outputs: {labels: labels, probabilities: best.values}
