inputs:
  x: float32[batch, 3]
<<<<<<< HEAD
nodes: {}
=======
