# Stands in for a trained model. `graphdsl build network.yaml --freeze` makes network.pb from it.
description: Scores a picture by how near its mean colour is to each of six.

inputs:
  images: float32[batch, 32, 32, 3]  # from 0 to 1

variables:
  colours:  # a column for each line of labels.txt
    init:
      - [1, 0, 0, 1, 1, 0]
      - [0, 1, 0, 1, 1, 0]
      - [0, 0, 1, 0, 1, 0]

nodes:
  colour: mean(images, axis=[1, 2])
  logits: -4 * sum((colour[..., None] - colours) ** 2, axis=1)

outputs: [logits]
