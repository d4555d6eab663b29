description: The price of a flat, as a base for its town and so much for each room.

inputs:
  town: string[batch]
  rooms: float32[batch]
  price: float32[batch]

variables:
  base: {shape: [64]}
  per_room: {shape: []}

nodes:
  bucket: StringToHashBucketFast(town, num_buckets=64)
  estimate: base[bucket] + per_room * rooms
  loss: mean((estimate - price) ** 2)

training:
  step: {minimize: loss, optimizer: adam, learning_rate: 0.1}

outputs: [estimate]
