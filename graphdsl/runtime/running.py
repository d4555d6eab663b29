"""Running a model: feeds are checked, and a failure inside TensorFlow is traced to its node."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any, Self

import numpy as np

from graphdsl import emit, registry
from graphdsl.analysis.calls import effects
from graphdsl.analysis.tensor_names import resolve_feed, resolve_fetch
from graphdsl.analysis.unfilled import refuse_unfilled
from graphdsl.diagnostics import (
    DiagnosticError,
    Origin,
    Report,
    RunError,
    file_origin,
    quoted,
    run_error,
)
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.engine import cluster, gpu_setup, messages, session, visible_gpus
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options
from graphdsl.engine.shape_notes import without_shape_notes
from graphdsl.ir import arrays
from graphdsl.ir.devices import DeviceSpec, with_devices
from graphdsl.ir.graph import Array, Graph, TensorId, show_dims
from graphdsl.ir.model import Input, Model
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import REQUIRED_INPUT_OPS, Trait
from graphdsl.runtime.constants import LargeConstants
from graphdsl.runtime.placement import pin_resources
from graphdsl.runtime.undeclared import Loaders, require_weights, with_loaders
from graphdsl.support import gc_pause

_MOST_PLANS = 256
_LOT = 1 << 27  # bytes of weights that are fed in one call
_MOST_INLINE_NODES = 300
_MOST_NODES_TO_OPTIMIZE_ONCE = 3000


class Runner:
    """An open session over a model whose graph already suits the device. Thread-safe."""

    def __init__(
        self, model: Model, options: Options, weights: Mapping[str, Any] | None = None
    ) -> None:
        weights = weights or {}
        undeclared = [name for name in weights if name not in model.variables]
        graph, loaders = with_loaders(model.graph, undeclared)
        self.model = model = replace(model, graph=graph) if loaders else model
        self._plans: dict[Any, _Plan] = {}
        self._weights = {} if is_waived("untrained-weights") or not undeclared else weights
        # In a longer session, or on a cluster, another call may fill a queue.
        self._is_alone = options.once and not options.target
        options = options._replace(inline=options.inline or runs_best_inline(model.graph))
        # Placed whole, the loops that XLA is to compile are broken up before it sees them.
        if options.placement == "needed" and not options.xla and _runs_anywhere(model.graph):
            options = options._replace(placement="all")
        if options.once and not options.xla and not repays_optimizing_once(model.graph):
            options = options._replace(optimize=False)
        with explained(model), gc_pause.paused():
            graph = without_shape_notes(graph, graph.nodes)  # TensorFlow refuses a stale one
            if options.target:
                self._session = cluster.connect(graph, options)
                self._prepare: Callable[..., session.Prepared] = self._session.prepare
            else:
                graph = with_devices(graph, DeviceSpec.without_task)
                if options.gpu and options.placement == "needed":
                    graph = pin_resources(graph)
                constants = LargeConstants(graph)
                self._session = session.Session.open(emit.to_bytes(constants.graph), options)
                # What is folded is fed from the host's memory, which a GPU would copy at each call.
                fold = not (options.once or options.gpu)
                self._prepare = partial(constants.prepare, self._session, fold=fold)
        try:
            self._start(weights, loaders)
        except BaseException:
            self.close()
            raise

    def run(
        self, feeds: Mapping[str, Any], fetches: Sequence[str] | None = None
    ) -> dict[str, Array]:
        """Returns the model's outputs, or the fetches. A node with no output only runs."""
        key = (tuple(feeds), None if fetches is None else tuple(fetches))
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            with explained(self.model):
                plan = _Plan(self.model, self._prepare, *map(as_names, key))
            self._require_state(plan.needed)
            self._plans[key] = plan
        values = plan.checked(feeds)
        try:
            results = dict(zip(plan.names, plan.call(values), strict=True))
        except TensorFlowError as error:
            raise explain(self.model, error) from error
        if plan.echoes:
            results |= {name: values[index].copy() for name, index in plan.echoes.items()}
            return {name: results[name] for name in plan.order}
        return results

    def call(
        self,
        feeds: Mapping[TensorId, Any],
        fetches: Sequence[TensorId],
        targets: Sequence[str] = (),
    ) -> list[Array]:
        """Runs with graphdsl's own feeds and fetches, which need no looking up or checking."""
        typed = [(tensor, registry.tensor_type(self.model.graph, tensor)) for tensor in feeds]
        values = [arrays.convert(feeds[tensor], dtype) for tensor, dtype in typed]
        with explained(self.model):
            return self._prepare(typed, fetches, targets)(values)

    def variables(self) -> dict[str, Array]:
        """Returns the current value of every variable."""
        variables = self.model.variables
        values = self.call({}, [v.value for v in variables.values()]) if variables else []
        return dict(zip(variables, values, strict=True))

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, weights: Mapping[str, Any], loaders: Loaders) -> None:
        variables, nodes = self.model.variables, self.model.graph.nodes
        loaded = self._load_ahead(weights)
        waiting = variables.keys() - loaded
        initial = {variables[n].initial: weights[n] for n in weights if n in waiting}

        def load(names: Collection[str]) -> None:
            if names:
                feeds = {loaders[name][0]: weights[name] for name in names}
                self.call(feeds, [], [loaders[name][1] for name in names])

        if (restore := self.model.restore) and (restore.has_values or not weights):
            self.call({restore.path: os.fsencode(restore.prefix)}, [], [restore.op])
        load(loaders)
        for name in self.model.init_ops:
            waits = set(nodes[name].control_inputs) - {variables[n].assign for n in loaded}
            if waits or not loaded:
                self.call(initial, [], sorted(waits) if loaded else [name])
            # Before the next, which may fill a table from a variable that this one has reset.
            load(upstream(nodes, [name]) & loaders.keys() if loaders else ())
        # A node under `init` may have given a variable its first value, over the weights.
        touched = upstream(nodes, self.model.initializers) & weights.keys() & variables.keys()
        if touched:
            self.call(initial, [], [variables[name].assign for name in touched])

    def _load_ahead(self, weights: Mapping[str, Any]) -> set[str]:
        """Assigns large weights a few at a time, so that they are never all in memory twice.

        Returns those variables. One that a node under `init` waits for is left to `init`.
        """
        model, declared = self.model, self.model.variables.values()
        sizes = {v: v.dtype.size * math.prod(d or 0 for d in v.dims or ()) for v in declared}
        sizes = {variable: size for variable, size in sizes.items() if variable.name in weights}
        is_plain = model.declares_variables and model.init_ops == ["init"]
        if not is_plain or model.graph.nodes["init"].op != "NoOp" or sum(sizes.values()) <= _LOT:
            return set()
        others = set(model.graph.nodes["init"].control_inputs) - {v.assign for v in sizes}
        awaited = upstream(model.graph.nodes, others)
        sizes = {variable: size for variable, size in sizes.items() if variable.name not in awaited}
        lots = zip(sizes, accumulate(sizes.values()), strict=True)
        for _, pairs in groupby(lots, lambda pair: pair[1] // _LOT):
            lot = [variable for variable, _ in pairs]
            self.call({v.initial: weights[v.name] for v in lot}, [], [v.assign for v in lot])
        return {variable.name for variable in sizes}

    def _require_state(self, needed: set[str]) -> None:
        """Raises rather than compute with weights that are missing, or wait for ever."""
        model, report = self.model, Report()
        require_weights(model, needed, self._weights, report)
        if self._is_alone:
            runs = needed | upstream(model.graph.nodes, model.startup_roots())
            refuse_unfilled(model.graph, needed, runs, report)
        if report.failed:
            raise RunError(report.diagnostics)


def as_names(names: Any) -> Any:
    """Returns a tuple of names, given one name, or several names or handles of a Builder."""
    return (names,) if isinstance(names, str) else names and tuple(map(str, names))


def _runs_anywhere(graph: Graph) -> bool:
    """True if no node can fail to be placed. A graph that is placed whole is optimised better."""
    return all(
        not node.device and registry.has_kernel(node.op, node.attrs, "CPU")
        for body in graph.bodies()
        for node in body.nodes.values()
    )


def runs_best_inline(graph: Graph) -> bool:
    """True if the graph is too small to repay a thread pool, and no op in it may block."""
    is_small = len(graph.nodes) <= _MOST_INLINE_NODES
    return is_small and Trait.BLOCKS not in effects(graph.nodes.values(), graph)


def repays_optimizing_once(graph: Graph) -> bool:
    """False if the graph is so large that Grappler would take seconds, to speed up a single run."""
    return sum(len(body.nodes) for body in graph.bodies()) <= _MOST_NODES_TO_OPTIMIZE_ONCE


class _Plan:
    """One choice of feeds and fetches, looked up and checked once."""

    def __init__(
        self,
        model: Model,
        prepare: Callable[..., session.Prepared],
        feeds: tuple[str, ...],
        fetches: tuple[str, ...] | None,
    ) -> None:
        self._model = model
        self._inputs = [(name, find_input(model, name)) for name in feeds]
        self._numpy = [item.dtype.numpy for _, item in self._inputs]
        self._good_shapes: list[tuple[int, ...]] | None = None
        wanted, targets = find_fetches(model, fetches)
        fed = {item.tensor for _, item in self._inputs}
        if len(fed) < len(feeds):
            raise run_error("invalid-feed", "one input is fed twice, under two names")
        roots, fed_nodes = [*(t.node for t in wanted.values()), *targets], {t.node for t in fed}
        self.needed = upstream(model.graph.nodes, roots, fed_nodes) - fed_nodes
        _require_feeds(model, self.needed)
        # TensorFlow refuses to fetch a tensor that is fed.
        positions = {item.tensor: index for index, (_, item) in enumerate(self._inputs)}
        self.echoes = {name: positions[tensor] for name, tensor in wanted.items() if tensor in fed}
        self.order, self.names = list(wanted), [name for name in wanted if name not in self.echoes]
        typed = [(item.tensor, item.dtype) for _, item in self._inputs]
        self.call = prepare(typed, [wanted[name] for name in self.names], targets)
        if not self.names and not targets:
            self.call = lambda _: []

    def checked(self, feeds: Mapping[str, Any]) -> list[Array]:
        values = list(feeds.values())
        for index, value in enumerate(values):
            dtype = self._numpy[index]
            if type(value) is not np.ndarray or value.dtype != dtype or dtype.hasobject:
                values[index] = self._converted(*self._inputs[index], value)
        shapes = [value.shape for value in values]
        if shapes != self._good_shapes:
            self._check_shapes(shapes)
            self._good_shapes = shapes
        return values

    def _converted(self, name: str, item: Input, value: Any) -> Array:
        try:
            return arrays.convert(value, item.dtype)
        except DiagnosticError as error:
            message = f"input {quoted(name)} takes {item.dtype}, but {error.message}"
            raise self._bad_feed(item, message, error.hint) from None

    def _check_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        named: dict[str, tuple[int, str]] = {}
        for (name, item), shape in zip(self._inputs, shapes, strict=True):
            if item.dims is None:
                continue
            pairs = list(zip(item.dims, shape, strict=False))
            if len(shape) != len(item.dims) or any(type(d) is int and d != n for d, n in pairs):
                message = f"input {quoted(name)} has the shape {show_dims(item.dims)}, "
                message += f"but was fed {show_dims(shape)}"
                lacks_batch = len(shape) + 1 == len(item.dims) and type(item.dims[0]) is not int
                raise self._bad_feed(item, message, "add a first axis" if lacks_batch else None)
            for dim, size in pairs:
                if isinstance(dim, str) and named.setdefault(dim, (size, name))[0] != size:
                    other_size, other = named[dim]
                    message = f"the dimension {quoted(dim)} is {size} in input {quoted(name)}, "
                    message += f"but {other_size} in input {quoted(other)}"
                    raise self._bad_feed(item, message, None)

    def _bad_feed(self, item: Input, message: str, hint: str | None) -> RunError:
        origin = self._model.graph.nodes[item.tensor.node].origin
        return run_error("invalid-feed", message, hint, origin)


def find_input(model: Model, name: str) -> Input:
    """Returns what `resolve_feed` does, but raises RunError for a wrong name."""
    try:
        return resolve_feed(model, name)
    except DiagnosticError as error:
        _require_signatures(model)
        raise run_error("invalid-feed", error.message, error.hint, _file_of(model)) from None


def find_fetches(
    model: Model, fetches: Iterable[str] | None
) -> tuple[dict[str, TensorId], list[str]]:
    """Returns the tensors to fetch, by the name as given, and the nodes that only run."""
    if fetches is None:
        _require_signatures(model)
    wanted, targets = {}, []
    for name in model.outputs if fetches is None else fetches:
        try:
            found = resolve_fetch(model, name)
        except DiagnosticError as error:
            raise run_error(error.code, error.message, error.hint, _file_of(model)) from None
        if isinstance(found, str):
            targets.append(found)
        elif (dtype := registry.tensor_type(model.graph, found)).kind == "handle":
            message = f"{quoted(name)} is a {dtype}, which cannot leave TensorFlow"
            raise run_error("invalid-fetch", message, None, model.graph.nodes[found.node].origin)
        else:
            wanted[name] = found
    if not wanted and not targets:
        hint = "list some under `outputs`, or name one to fetch"
        raise run_error("invalid-fetch", "there is nothing to compute", hint, _file_of(model))
    return wanted, targets


def _require_signatures(model: Model) -> None:
    if model.lacks_signatures:
        message = "this SavedModel has no signatures, so it has no inputs or outputs"
        hint = (
            "save it again with one: tf.saved_model.save(model, folder, "
            "signatures=model.f.get_concrete_function(tf.TensorSpec(...))), "
            "or model.export(folder) in Keras"
        )
        raise run_error("invalid-fetch", message, hint, _file_of(model))


def _require_feeds(model: Model, needed: set[str]) -> None:
    nodes = model.graph.nodes
    declared = {item.tensor.node: name for name, item in model.inputs.items()}
    report = Report()
    for name in sorted(needed):
        if nodes[name].op in REQUIRED_INPUT_OPS:
            item = model.inputs.get(declared.get(name, ""))
            kind = f" ({item.dtype}{show_dims(item.dims)})" if item else ""
            message = f"input {quoted(declared.get(name, name))}{kind} is needed, but was not fed"
            report.error("missing-feed", nodes[name].origin, message, key=True)
    if report.failed:
        raise RunError(report.diagnostics)


def _file_of(model: Model) -> Origin:
    return file_origin(model.origin.span().file)


def explain(model: Model, error: TensorFlowError) -> RunError:
    node = messages.named_node(model.graph, error.message)
    subject = f"{quoted(node.name)} ({node.op})" if node else "TensorFlow"
    message = f"{subject} failed: {messages.gist(error.message)}"
    hint = None
    if model.kind != "spec" and "retval[" in error.message.lower():
        hint = "a result lies inside a loop or a branch: name the ones to compute with --fetch"
    elif "cuDNN is " in message and (old := gpu_setup.diagnose().problem("old-cudnn")):
        hint = old.cure
    elif "invalid device ordinal" in message:
        hint = visible_gpus.XLA_HINT
    return run_error("run-failed", message, hint, node.origin if node else _file_of(model))


@contextmanager
def explained(model: Model) -> Iterator[None]:
    try:
        yield
    except TensorFlowError as error:
        raise explain(model, error) from error
