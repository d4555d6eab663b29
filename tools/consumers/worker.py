"""Runs graphs in one real consumer, as its users would: worker.py KIND

It runs in the consumer's own environment, so it keeps to Python 3.7 and imports no graphdsl.
A SavedModel's inputs and outputs go by the keys of its signature, and a GraphDef's by tensor.
Requests and replies are pickles on standard input and output, with arrays as plain lists.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def packed(array):
    array = np.asarray(array)
    if array.dtype.kind in "OSU":
        items = [i.encode() if isinstance(i, str) else bytes(i) for i in array.ravel().tolist()]
        return "object", array.shape, items
    return array.dtype.name, array.shape, array.ravel().tolist()


def unpacked(triple):
    dtype, shape, items = triple
    return np.array(items, dtype).reshape(shape)


def node_of(tensor):
    return tensor.partition(":")[0]


def short(tensor):
    return tensor[:-2] if tensor.endswith(":0") else tensor


class TensorFlow:
    def __init__(self):
        import tensorflow

        self.tf, self.version = tensorflow.compat.v1, tensorflow.__version__

    def registry(self):
        """Returns the graph version, and the serialised ops and kernels."""
        from tensorflow.python.framework import c_api_util, kernels

        api = c_api_util.c_api
        ops = api.TF_GetBuffer(api.TF_GetAllOpList())
        found = kernels.get_all_registered_kernels().SerializeToString()
        return self.tf.version.GRAPH_DEF_VERSION, ops, found

    def run(self, path, feeds, fetches, setup):
        tf = self.tf
        with tf.Graph().as_default(), tf.Session() as session:
            if path.is_dir():
                meta = tf.saved_model.load(session, ["serve"], str(path))
                signature = meta.signature_def["serving_default"]
                fetches = [signature.outputs[node_of(key)].name for key in fetches]
                feeds = [{signature.inputs[node_of(k)].name: f[k] for k in f} for f in feeds]
            else:
                tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
            for target in setup:
                session.run(target)
            return [session.run(fetches, feed) for feed in feeds]


class TFLite:
    def __init__(self):
        import tensorflow

        self.tf, self.version = tensorflow, tensorflow.__version__

    def run(self, path, feeds, fetches, setup):
        if path.is_dir():
            return self._by_signature(path, feeds, fetches)
        load = self.tf.compat.v1.lite.TFLiteConverter.from_frozen_graph
        model = load(str(path), list(map(short, feeds[0])), list(map(short, fetches))).convert()
        results = []
        for feed in feeds:
            # A new one each time, since 2.15 cannot resize a loop or a branch that has run.
            interpreter = self.tf.lite.Interpreter(model_content=model)
            given = list(zip(interpreter.get_input_details(), feed.values()))  # noqa: B905
            for detail, value in given:
                interpreter.resize_tensor_input(detail["index"], value.shape)
            interpreter.allocate_tensors()
            for detail, value in given:
                text = value.dtype == object
                interpreter.set_tensor(detail["index"], value.astype(bytes) if text else value)
            interpreter.invoke()
            outputs = interpreter.get_output_details()
            results.append([interpreter.get_tensor(detail["index"]) for detail in outputs])
        return results

    def _by_signature(self, path, feeds, fetches):
        model = self.tf.lite.TFLiteConverter.from_saved_model(str(path)).convert()
        results = []
        for feed in feeds:
            call = self.tf.lite.Interpreter(model_content=model).get_signature_runner()
            outputs = call(**{node_of(key): value for key, value in feed.items()})
            results.append([outputs[node_of(key)] for key in fetches])
        return results


class Onnx:
    def __init__(self):
        import onnxruntime
        import tensorflow
        import tf2onnx

        self.tf, self.tf2onnx, self.runtime = tensorflow.compat.v1, tf2onnx, onnxruntime
        self.version = f"tf2onnx {tf2onnx.__version__}, ONNX Runtime {onnxruntime.__version__}"

    def run(self, path, feeds, fetches, setup):
        inputs, outputs, keys = list(feeds[0]), fetches, {}
        if path.is_dir():
            load = self.tf2onnx.tf_loader.from_saved_model
            graph, inputs, outputs, keys = load(
                str(path), None, None, return_tensors_to_rename=True
            )
            fetches = list(map(node_of, fetches))
            feeds = [{node_of(key): value for key, value in feed.items()} for feed in feeds]
        else:
            graph = self.tf.GraphDef.FromString(path.read_bytes())
        model, _ = self.tf2onnx.convert.from_graph_def(
            graph, input_names=inputs, output_names=outputs, opset=17, tensors_to_rename=keys
        )
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = 1
        session = self.runtime.InferenceSession(model.SerializeToString(), options)
        taken = {
            item.name for item in (*session.get_inputs(), *session.get_overridable_initializers())
        }
        given = [{k: self._fed(v) for k, v in feed.items() if k in taken} for feed in feeds]
        return [session.run(fetches, feed) for feed in given]

    @staticmethod
    def _fed(value):
        return value.astype(bytes).astype(str).astype(object) if value.dtype == object else value


class OpenCV:
    """Images go in and come out with their channels first."""

    def __init__(self):
        import cv2

        self.dnn, self.version = cv2.dnn, cv2.__version__

    def run(self, path, feeds, fetches, setup):
        net, results = self.dnn.readNetFromTensorflow(str(path)), []
        for feed in feeds:
            for name, value in feed.items():
                blob = value.transpose(0, 3, 1, 2) if value.ndim == 4 else value
                net.setInput(np.array(blob, order="C"), node_of(name))
            outputs = [np.array(item) for item in net.forward(list(map(short, fetches)))]
            results.append([o.transpose(0, 2, 3, 1) if o.ndim == 4 else o for o in outputs])
        return results


class TensorFlowJs:
    def __init__(self):
        from unittest.mock import MagicMock

        # The package imports these for converters of other kinds of model.
        for name in ("tensorflow_decision_forests", "jax", "jax.experimental", "jax.monitoring"):
            sys.modules[name] = MagicMock()
        import tensorflowjs
        from tensorflowjs.converters import tf_saved_model_conversion_v2

        self.converter, self.version = tf_saved_model_conversion_v2, tensorflowjs.__version__
        self.node = subprocess.Popen(
            ["node", str(Path(__file__).with_name("worker.js"))],
            env=dict(os.environ, NODE_PATH=str(Path(sys.prefix, "node_modules"))),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, path, feeds, fetches, setup):
        with tempfile.TemporaryDirectory() as folder:
            if path.is_dir():
                self.converter.convert_tf_saved_model(str(path), folder)
            else:
                nodes = ",".join(dict.fromkeys(map(node_of, fetches)))
                self.converter.convert_tf_frozen_model(str(path), nodes, folder)
            given = [{node_of(k): self._json(v) for k, v in feed.items()} for feed in feeds]
            request = {"folder": folder, "feeds": given, "fetches": list(map(short, fetches))}
            print(json.dumps(request), file=self.node.stdin, flush=True)
            reply = json.loads(self.node.stdout.readline())
        if isinstance(reply, str):
            raise RuntimeError(reply)
        return [list(map(self._array, outputs)) for outputs in reply]

    @staticmethod
    def _json(value):
        kind = {"f": "float32", "b": "bool", "O": "string"}.get(value.dtype.kind, "int32")
        items = value.ravel().tolist()
        # As text, since JSON has no NaN.
        return (
            kind,
            value.shape,
            [i.decode() if kind == "string" else json.dumps(i + 0) for i in items],
        )

    @staticmethod
    def _array(triple):
        kind, shape, items = triple
        if kind == "string":
            return np.array(items, object).reshape(shape)
        return np.array(list(map(float, items))).reshape(shape)


KINDS = {
    "tf": TensorFlow,
    "tflite": TFLite,
    "onnx": Onnx,
    "opencv": OpenCV,
    "tfjs": TensorFlowJs,
}


def answer(consumer, request):
    if request in ("version", "registry"):
        return consumer.version if request == "version" else consumer.registry()
    path, feeds, fetches, setup = request
    feeds = [{name: unpacked(value) for name, value in feed.items()} for feed in feeds]
    try:
        results = consumer.run(Path(path), feeds, fetches, setup)
        return [list(map(packed, outputs)) for outputs in results]
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # converters print as they work
    consumer = KINDS[sys.argv[1]]()
    while sys.stdin.buffer.peek(1):
        pickle.dump(answer(consumer, pickle.load(sys.stdin.buffer)), replies, protocol=4)
        replies.flush()


if __name__ == "__main__":
    main()
