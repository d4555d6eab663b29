subgraphs:
  more: {inputs: [i], outputs: {go: {op: Less, x: i, y: 3}}}
  step: {inputs: [i], outputs: {i: {op: Cast, x: i, DstT: float32}}}
nodes:
  loop: {op: While, input: {i: 0}, cond: more, body: step}
