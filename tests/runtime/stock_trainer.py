"""Trains FOLDER/graph.pb by node names alone, as a program in another language would."""

import json
import sys
from pathlib import Path

import tensorflow.compat.v1 as tf

folder, start = Path(sys.argv[1]), sys.argv[2]
checkpoint = {"save/path:0": str(folder / "checkpoint")}
with tf.Graph().as_default(), tf.Session() as session:
    tf.import_graph_def(tf.GraphDef.FromString((folder / "graph.pb").read_bytes()), name="")
    session.run(start, checkpoint if start == "restore" else {})
    for x in json.load(sys.stdin):
        session.run("adam", {"x:0": x})
    session.run("save", checkpoint)
    print(session.run("adam_w/value:0").tolist())
assert "graphdsl" not in sys.modules
