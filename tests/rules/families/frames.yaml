# device: none
inputs:
  x: float32[2]
nodes:
  enter: {op: Enter, data: x, frame_name: loop}
  constant: {op: Enter, data: 2.0, frame_name: loop, is_constant: true}
  two: {op: Const, value: 2.0, after: enter}
  inside: {op: Div, x: {op: Mul, x: enter, y: two}, y: constant}
  leave: {op: Exit, data: inside}
  outside: {op: Mul, x: leave, y: 2.0}
  elsewhere: {op: Enter, data: x, frame_name: other}
  mixed: {op: AddV2, x: enter, y: elsewhere}  # error: different-frames
  waits: {op: Neg, x: enter, after: x}  # error: different-frames
  never_entered: {op: Exit, data: x}  # error: different-frames
