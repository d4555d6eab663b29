"""A session that runs one choice of fetches with probes in its graph."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.analysis.calls import MAIN, effects
from graphdsl.debugging import selection
from graphdsl.debugging.flags import Flags
from graphdsl.debugging.numerics import Numerics, is_inexact, require_finite
from graphdsl.debugging.probes import Probes
from graphdsl.debugging.profile import Profile, tagged
from graphdsl.debugging.sites import Site, Sites
from graphdsl.debugging.statistics import Recorder, Statistics
from graphdsl.debugging.tracing import add_tracing
from graphdsl.diagnostics import Report, RunError, quoted
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options, Prepared
from graphdsl.ir import arrays
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, Graph, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import upstream
from graphdsl.passes.fusions.inlined_names import keep_inlined_names_apart
from graphdsl.passes.manager import run_passes
from graphdsl.registry.traits import VARIABLE_OPS, Trait
from graphdsl.runtime import running

_MOST_TIMED_RUNS = 5
_SECONDS_TO_REPEAT = 1.0


class Debugger(running.Runner):
    """`fetches` are what `run` will be given, and `watched` what statistics are wanted of."""

    def __init__(
        self,
        model: Model,
        options: Options,
        weights: Mapping[str, Any] | None,
        *,
        flags: Flags,
        fed: Collection[str],
        fetches: Sequence[str] | None,
        watched: Sequence[str] | None,
    ) -> None:
        self._flags, self._cleanup = flags, ExitStack()
        wanted, targets = running.find_fetches(model, fetches)
        given = {running.find_input(model, name).tensor.node for name in fed}
        roots = [*(tensor.node for tensor in wanted.values()), *targets]
        needed = upstream(model.graph.nodes, roots, given)
        self._effects = effects((model.graph.nodes[n] for n in needed - given), model.graph)
        self._sites = Sites(model.graph, needed, flags.has_probes)
        self._numerics, self._given = Numerics(self._sites), given
        self._held: dict[TensorId, TensorId] = {}
        self._watched: tuple[str, ...] = ()  # these must run for the main graph's statistics
        self._idle = ""  # a node to fetch, so that there is a run even if all else is fed
        self._reads: dict[str, tuple[TensorId, TensorId]] = {}  # by variable: if set, and to what
        self._are_weights_checked = False
        self.profile: Profile | None = None
        with ExitStack() as unless_opened:
            unless_opened.push(self._cleanup)
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="graphdsl-"))
            self._recorder = Recorder(Path(folder, "statistics"))
            if flags.has_probes:
                graph = self._probed(model, list(watched or wanted) if flags.stats else [])
            else:
                graph = tagged(self._sites)
            # One node at a time, and for probes each as it is written.
            is_inline = Trait.BLOCKS not in effects(graph.nodes.values(), graph)
            options = options._replace(inline=is_inline, optimize=not flags.has_probes)
            options = options._replace(once=options.once and not flags.profile)
            with self._explaining():
                probed = run_passes(
                    replace(model, graph=graph), [keep_inlined_names_apart], Report()
                )
                super().__init__(probed, options, weights)
            unless_opened.pop_all()
        self._recorder.clear()
        self._prepare_plainly, self._prepare = self._prepare, self._prepare_with_probes

    def run(
        self, feeds: Mapping[str, Any], fetches: Sequence[str] | None = None
    ) -> dict[str, Array]:
        if self._flags.profile:
            return self._profiled(feeds, fetches)
        if self._flags.stats:
            fetches = [*(self.model.outputs if fetches is None else fetches), self._idle]
        if not self._flags.check_numerics:
            return super().run(feeds, fetches)
        if not self._are_weights_checked:
            require_finite(self._variables())
            self._are_weights_checked = True
        require_finite(dict(self._feeds(feeds)))
        with self._explaining():
            results = super().run(feeds, fetches)
        if Trait.WRITES_STATE in self._effects:
            require_finite(self._variables(), " after the run")
        nodes, wanted = self.model.graph.nodes, running.find_fetches(self.model, fetches)[0]
        require_finite({quoted(n): (results[n], nodes[t.node]) for n, t in wanted.items()})
        return results

    def statistics(self) -> dict[str, Statistics]:
        """Returns those of all runs so far, in the order of the fetches and then of the graph."""
        found = self._recorder.read()
        return {name: found[name] for name in self._order}

    def close(self) -> None:
        with self._cleanup:
            super().close()

    def _probed(self, model: Model, watched: Sequence[str]) -> Graph:
        graph, by_site = self._sites.graph, dict[Site, dict[str, TensorId]]()
        self._order: dict[str, None] = {}
        for name, place, port in selection.watched(model, self._sites, watched):
            if name not in self._order:
                self._order[name] = None
                by_site.setdefault(place.site, {})[name] = TensorId(place.node.name, port)
        at_start = upstream(graph.nodes, model.startup_roots())
        for site in self._sites.all:
            probes = Probes(editor := GraphEditor(graph, site.body, keep_order=False))
            is_main = site.body == MAIN
            if self._flags.check_numerics:
                self._numerics.add_probes(site, self._given if is_main else (), probes)
            for name, tensor in by_site.get(site, {}).items():
                self._recorder.add_probe(probes, name, tensor)
            held = probes.finish()
            if self._flags.trace:
                add_tracing(site, editor, at_start | self._given if is_main else ())
            watched_here = tuple({held[t].node: None for t in by_site.get(site, {}).values()})
            if is_main:
                self._held = held
                self._watched, self._idle = watched_here, free_name("idle", editor.body.nodes)
                editor.insert(idle := Node(self._idle, "NoOp"), idle)
            elif editor.function:
                editor.function.control = editor.function.control | {n: n for n in watched_here}
            graph = editor.finish()[0]
        return self._with_reads(graph.copy()) if self._flags.check_numerics else graph

    def _with_reads(self, graph: Graph) -> Graph:
        for name, node in self._sites.all[0].nodes.items():
            if node.op in VARIABLE_OPS and is_inexact(dtype := node.attrs["dtype"]):
                add, handle = Assembler(graph, name, node.origin, node.device).add, TensorId(name)
                if node.op == "VarHandleOp":
                    is_set = add("VarIsInitializedOp", handle)
                    self._reads[name] = is_set, add("ReadVariableOp", handle, dtype=dtype)
                else:
                    self._reads[name] = add("IsVariableInitialized", handle, dtype=dtype), handle
        return graph

    def _prepare_with_probes(
        self,
        feeds: Sequence[tuple[TensorId, DType]],
        fetches: Sequence[TensorId],
        targets: Sequence[str],
    ) -> Prepared:
        held = [self._held.get(tensor, tensor) for tensor in fetches]
        return self._prepare_plainly(feeds, held, [*targets, *self._watched])

    def _variables(self) -> dict[str, tuple[Array, Node]]:
        """Returns whole variables, since a run may read only some rows of one."""

        def values(tensors: list[TensorId]) -> list[Array]:
            with running.explained(self.model):
                return self._prepare_plainly([], tensors, [])([]) if tensors else []

        are_set = values([is_set for is_set, _ in self._reads.values()])
        names = [name for name, is_set in zip(self._reads, are_set, strict=True) if is_set]
        found = zip(names, values([self._reads[name][1] for name in names]), strict=True)
        nodes = self.model.graph.nodes
        return {f"the variable {quoted(n, 200)}": (value, nodes[n]) for n, value in found}

    def _feeds(self, feeds: Mapping[str, Any]) -> Iterator[tuple[str, tuple[Array, Node]]]:
        for name, value in feeds.items():
            item = running.find_input(self.model, name)
            if is_inexact(item.dtype):
                try:
                    array = arrays.convert(value, item.dtype)
                except ValueError:
                    array = np.zeros(0)  # the run says what is wrong with it
                yield f"input {quoted(name)}", (array, self.model.graph.nodes[item.tensor.node])

    def _profiled(
        self, feeds: Mapping[str, Any], fetches: Sequence[str] | None
    ) -> dict[str, Array]:
        """Returns the first run's results. If it can be repeated, the fastest repeat is timed."""
        results: dict[str, Array] = {}
        began = time.perf_counter()
        for turn in range(1 if self._effects & selection.UNREPEATABLE else 1 + _MOST_TIMED_RUNS):
            with self._session.timing() as timings:
                start = time.perf_counter()
                found = super().run(feeds, fetches)
                seconds = time.perf_counter() - start
            results = results if turn else found
            if turn < 2 or (self.profile and seconds < self.profile.seconds):
                self.profile = Profile(self._sites, timings, seconds, is_first=not turn)
            if turn and time.perf_counter() - began > _SECONDS_TO_REPEAT:
                break
        return results

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            cause = error.__cause__
            found = isinstance(cause, TensorFlowError) and self._numerics.explain(cause.message)
            raise (found or error) from cause
