"""Values for a model's variables: which array of which file each takes, and whether it fits."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from graphdsl.diagnostics import (
    DiagnosticError,
    Origin,
    Report,
    SpecError,
    closest,
    listed,
    quoted,
    spec_error,
)
from graphdsl.formats.weight_stores import Checkpoint
from graphdsl.ir import arrays
from graphdsl.ir.graph import Array, Dims, show_dims
from graphdsl.ir.model import Model, Variable
from graphdsl.ir.weight_sources import Formula, TorchModule, WeightSource
from graphdsl.runtime import given_weights, torch_layouts
from graphdsl.runtime.given_weights import WeightFile, Weights
from graphdsl.runtime.torch_layouts import MissingArray
from graphdsl.runtime.undeclared import undeclared_variables

_MOST_NAMES = 10
_MOST_NAMES_COMPARED = 20_000
# Past this, a value is checked by its file's header if that can be, and is read when it is needed.
_KEPT_BYTES = 1 << 28

# Returns a variable's value; or in a trial, perhaps only something of its dtype and shape.
_Reader = Callable[[bool], Array]


class Values(Mapping[str, Array]):
    """Checked values by variable, each in its dtype and shape."""

    def __init__(self, files: Sequence[WeightFile]) -> None:
        self._files, self.scopes = files, {file.scope for file in files}
        self._readers: dict[str, _Reader] = {}
        self._kept: dict[str, Array] = {}
        self._room = _KEPT_BYTES

    def add(self, variable: Variable, read: _Reader) -> None:
        size = variable.dtype.size * math.prod(dim or 0 for dim in variable.dims or ())
        is_trial = size > self._room
        value, self._readers[variable.name] = read(is_trial), read
        if not is_trial:
            self._kept[variable.name], self._room = value, self._room - size

    def stored(self, name: str) -> Any:
        """Returns an array that no variable need take, from the last file for the whole model."""
        for file in reversed(self._files):
            if not file.scope and name in file.store:
                with file.reading():
                    return file.store[name]
        return None

    def __getitem__(self, name: str) -> Array:
        return self._kept[name] if name in self._kept else self._readers[name](False)

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def read_weights(weights: Weights, model: Model) -> Values:
    """Returns the values that the files give. Optimiser state may be left out.

    An array that no variable takes belongs to another model, unless training left it behind.
    An undeclared variable may be left out too, until `require_weights` knows that it is needed.
    """
    if isinstance(weights, Values):
        return weights
    variables = _variables(model)
    given = given_weights.parse(weights, variables)
    if given and not variables:
        message = f"{quoted(model.name)} has no `variables`, so it takes no weights"
        raise spec_error("invalid-weights", message, None, model.origin)
    return _Loader(model, variables, [WeightFile(g, model, variables) for g in given]).load()


def covered(weights: Weights, model: Model) -> set[str]:
    """Returns the variables that the weights are meant for. No file is opened."""
    variables = _variables(model)
    scopes = {given.scope for given in given_weights.parse(weights, variables)}
    return {name for name in variables if any(given_weights.is_within(name, s) for s in scopes)}


def _variables(model: Model) -> dict[str, Variable]:
    return undeclared_variables(model) | model.variables


class _Layered(Mapping[str, Array]):
    """The arrays of several files, of which a later one overrides an earlier."""

    def __init__(self, files: Sequence[WeightFile], is_trial: bool = False) -> None:
        self.files, self._is_trial = files, is_trial

    def __getitem__(self, name: str) -> Array:
        file = next(file for file in reversed(self.files) if name in file.store)
        with file.reading():
            stand_in = file.store.stand_in(name) if self._is_trial else None
            return file.store.array(name) if stand_in is None else stand_in

    def __contains__(self, name: object) -> bool:
        return any(name in file.store for file in self.files)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name for file in self.files for name in file.store))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Loader:
    def __init__(
        self, model: Model, variables: dict[str, Variable], files: list[WeightFile]
    ) -> None:
        self._model, self._variables, self._files = model, variables, files
        self._report, self._sources = Report(), model.weight_sources
        self._blamed: set[object] = set()  # the entries that have an error
        # Whether a later file overrides it or not, the arrays that each file has for each variable.
        self._chosen = {file: self._chosen_from(file) for file in files}

    def _chosen_from(self, file: WeightFile) -> dict[str, list[str]]:
        entered = (name for name in file.variables if name in self._sources)
        wanted = {n: _arrays_of(self._sources[n], file.store) for n in entered if n not in file.own}
        found = {n: [a for a in names if a in file.store] for n, names in wanted.items()}
        return {name: names for name, names in found.items() if names}

    def load(self) -> Values:
        model, values = self._model, Values(self._files)
        readers = {name: self._reader(name) for name in self._variables}
        meant = {name for file in self._files for name in file.variables}
        absent = [v for name, v in model.variables.items() if readers[name] is None]
        missing = [v.name for v in absent if v.name in meant and not v.optimizer_state]
        if not model.variables and not any(readers.values()):
            missing = [name for name in self._variables if name in meant]
        self._report_missing(missing)
        # Part of a step's state, such as another optimiser's count of steps, would mislead it.
        # What a half-precision variable could not hold of its steps may start at zero alone.
        afresh = {_step_of(v, model) for v in absent if not v.name.endswith("/remainder")} - {None}
        for name, read in readers.items():
            if read and _step_of(self._variables[name], model) not in afresh:
                try:
                    values.add(self._variables[name], read)
                except SpecError as error:
                    self._blame(name, error)
        if not self._report.failed:
            for file in self._files:
                self._report_unused(file)
        self._report.raise_errors()
        return values

    def _blame(self, name: str, error: SpecError) -> None:
        """Reports one error for an entry, however many variables it stands for."""
        source = self._sources.get(name)
        is_own = any(name in file.own for file in self._files)
        if source is None or is_own or self._is_first_error(source):
            self._report.extend(error.diagnostics)

    def _is_first_error(self, source: WeightSource) -> bool:
        count = len(self._blamed)
        self._blamed.add(_entry_of(source))
        return len(self._blamed) > count

    def _reader(self, name: str) -> _Reader | None:
        variable = self._variables[name]
        for count in range(len(self._files), 0, -1):
            file = self._files[count - 1]
            if name in file.own:
                own = partial(_by_own_name, variable, file)
                source = self._sources.get(name)
                if source and file.own[name].key in _arrays_of(source, file.store):
                    return partial(_by_either, variable, own, source, self._for(name, count))
                return own
            if name in self._chosen[file]:
                return partial(_by_entry, variable, self._sources[name], self._for(name, count))
        source, files = self._sources.get(name), self._for(name)
        if isinstance(source, Formula) and not source.arrays and files.files:
            return partial(_by_entry, variable, source, files)
        return None

    def _for(self, name: str, count: int | None = None) -> _Layered:
        return _Layered([f for f in self._files[:count] if given_weights.is_within(name, f.scope)])

    def _report_missing(self, missing: list[str]) -> None:
        plain = []
        for name in missing:
            source = self._sources.get(name)
            try:
                if source and _entry_of(source) in self._blamed:
                    continue
                if source:  # to learn which array it lacks
                    _by_entry(self._variables[name], source, self._for(name))
                plain.append(name)
            except SpecError as error:
                self._blame(name, error)
        if plain:
            file = self._for(plain[0]).files[-1]
            message = f"there are no weights for {_listed(plain)}"
            self._report.error("invalid-weights", file.origin, message, self._hint(plain, file))

    def _hint(self, missing: list[str], file: WeightFile) -> str:
        name, surplus = missing[0], self._surplus(file)
        filled = {name.partition("/")[0] for name in (*file.own, *self._chosen[file])}
        is_apart = filled.isdisjoint(name.partition("/")[0] for name in missing)
        is_a_part = is_apart and len(filled) == 1 and filled.isdisjoint(file.variables)
        if is_a_part and not file.scope and (self._chosen[file] or not surplus):
            return f"to leave the rest at their `init`, write --weights {min(filled)}=FILE"
        modules = [prefix for prefix in torch_layouts.parameters(surplus) if prefix]
        if modules and "/" in name and not self._model.is_imported:
            layer = name.rpartition("/")[0].removesuffix("/backward")
            entry = f"{layer}: {{torch: {quoted(closest(layer, modules) or modules[0], 200)}}}"
            return f"these look like PyTorch's: add a `weights` section, with entries like {entry}"
        if match := closest(name, surplus):
            meant = f"is {quoted(match, 200)} meant for {quoted(name, 200)}?"
            return f"{meant} Rename it, or say so in a `weights` section."
        unused = f", and no variable is called {_listed(surplus)}" if surplus else ""
        return f"arrays must be named after variables{unused}"

    def _taken(self, file: WeightFile) -> set[str]:
        chosen = (name for names in self._chosen[file].values() for name in names)
        return {*(stored.key for stored in file.own.values()), *map(file.store.key_of, chosen)}

    def _surplus(self, file: WeightFile) -> list[str]:
        """Returns the arrays that were meant for the file's scope, and that no variable takes."""
        taken, model = self._taken(file), self._model
        names = (str(name) for name in file.store if name not in taken)
        names = (name for name in names if given_weights.is_within(file.cut + name, file.scope))
        return [n for n in names if not (_is_state(n, model) or _is_state(file.cut + n, model))]

    def _report_unused(self, file: WeightFile) -> None:
        model = self._model
        if self._chosen[file]:
            self._report_leftovers(file)
            return
        surplus = self._surplus(file)
        if model.is_imported and file.own:
            surplus = list(self._beyond_training(file, surplus))
        if surplus:
            message = f"no variable takes the weights for {_listed(surplus)}"
            hint = "they are of another model, or of a build with other params"
            if model.is_imported:
                hint = "they are of another model, or their variables were folded into constants "
                hint += "or cut away. Only an export with --no-optimize keeps every variable"
            self._report.refuse(DiagnosticError("unused-weights", message, hint), file.origin)

    def _beyond_training(self, file: WeightFile, surplus: list[str]) -> Iterator[str]:
        """Leaves out what trained an imported graph, which is in its files but not in the graph."""
        nodes = self._model.graph.nodes
        layers = {name.rpartition("/")[0] for name in nodes} - {""}
        for name in surplus:
            words = name.split("/")
            parts = ("/".join(words[i:j]) for j in range(len(words)) for i in range(j))
            if any(part in self._variables for part in parts):  # as `w/Adam` or `step/w/m`
                continue
            if isinstance(file.store, Checkpoint):
                is_weight = name.rpartition("/")[0] in layers
            else:
                is_weight = bool(self._model.variables) or np.ndim(file.store[name]) > 0
            if is_weight:
                yield name

    def _report_leftovers(self, file: WeightFile) -> None:
        """Refuses a PyTorch module that has more than its layer, which would compute otherwise."""
        sources = (self._sources[name] for name in self._chosen[file])
        modules = {s.prefix: s for s in sources if isinstance(s, TorchModule) and s.is_whole}
        entered = (self._sources[name] for name in file.own if name in self._sources)
        taken = self._taken(file).union(*(_arrays_of(source, file.store) for source in entered))
        unused = torch_layouts.parameters(sorted(set(file.store) - taken, key=str))
        for prefix, module in modules.items():
            if (names := unused.get(prefix)) and self._is_first_error(module):
                message = f"the layer has no place for {_listed(names, 4)}"
                hint = torch_layouts.leftover_hint(module, names[0])
                self._report.refuse(DiagnosticError("unused-weights", message, hint), module.origin)


def _entry_of(source: WeightSource) -> object:
    return source.origin.span(), source.origin.path


def _arrays_of(source: WeightSource, available: Mapping[str, Array]) -> Sequence[str]:
    if isinstance(source, Formula):
        return source.arrays
    return torch_layouts.arrays_of(source, available)


def _by_own_name(variable: Variable, file: WeightFile, is_trial: bool) -> Array:
    with file.reading():
        stored = file.own[variable.name]
        value = file.store.stand_in(stored.key) if is_trial else None
        value = stored.read() if value is None else value
    try:
        return _fitted(value, variable, "transpose them")
    except DiagnosticError as error:
        raise _misfit(variable, error, file.origin) from None


def _by_entry(
    variable: Variable, source: WeightSource, available: _Layered, is_trial: bool = False
) -> Array:
    try:
        if isinstance(source, TorchModule):
            shape = tuple(size or 0 for size in variable.dims or ())
            value = torch_layouts.convert(source, shape, _Layered(available.files, is_trial))
            return _fitted(value, variable)
        for name in (name for name in source.arrays if name not in available):
            raise MissingArray(name)
        value = source.compute([available[name] for name in source.arrays])
        value = _fitted(value, variable, "transpose them, with .T")
    except MissingArray as error:
        raise _missing(variable, source, error.args[0], available) from None
    except DiagnosticError as error:
        raise _misfit(variable, error, source.origin) from None
    try:
        torch_layouts.check_formula(source, value, available)
    except DiagnosticError as mistake:
        (report := Report()).refuse(mistake, source.origin)
        report.raise_errors()
    return value


def _by_either(
    variable: Variable, own: _Reader, source: WeightSource, available: _Layered, is_trial: bool
) -> Array:
    """For an entry that reads the array of the variable's own name, which `train` also writes."""
    try:
        as_it_is = own(False)
    except SpecError:
        return _by_entry(variable, source, available)
    try:
        entered = _by_entry(variable, source, available)
    except SpecError:
        return as_it_is
    if as_it_is.tobytes() != entered.tobytes():
        message = f"the array {quoted(variable.name, 200)} fits as it is, and also by this entry"
        hint = "rename the variable, so that a file of its own can be told from the other kind"
        raise spec_error("invalid-weights", message, hint, source.origin)
    return as_it_is


def _misfit(variable: Variable, error: DiagnosticError, origin: Origin) -> SpecError:
    message = f"the weights for {quoted(variable.name, 200)} do not fit: {error.message}"
    return spec_error("invalid-weights", message, error.hint, origin)


def _missing(variable: Variable, source: WeightSource, name: str, available: _Layered) -> SpecError:
    hint = None
    if isinstance(source, TorchModule):
        hint = torch_layouts.missing_hint(source, name, available)
    if near := _nearest(name, [*map(str, islice(available, _MOST_NAMES_COMPARED))]):
        hint = f"{hint}. The" if hint else "the"
        hint += f" nearest {'names are' if near[1:] else 'name is'} {_listed(near)}"
    message = f"{quoted(variable.name, 200)} needs the array {quoted(name, 200)}, which is not in "
    message += listed([file.label for file in available.files])
    return spec_error("invalid-weights", message, hint, source.origin)


def _nearest(name: str, names: list[str]) -> list[str]:
    """Returns a few names, first those that differ only by a prefix such as `module.`."""
    wrapped = [n for n in names if n.endswith(f".{name}") or name.endswith(f".{n}")]
    return wrapped[:3] or difflib.get_close_matches(name[:200], names, n=3, cutoff=0)


def _fitted(value: Any, variable: Variable, if_turned: str | None = None) -> Array:
    array = arrays.convert(value, variable.dtype)
    if not _fits(array.shape, variable.dims):
        message = f"they are {show_dims(array.shape)}, and the variable {show_dims(variable.dims)}"
        turned = _fits(array.shape[::-1], variable.dims)
        raise DiagnosticError("invalid-weights", message, if_turned if turned else None)
    return array


def _fits(shape: tuple[int, ...], dims: Dims) -> bool:
    if dims is None or len(dims) != len(shape):
        return dims is None
    return all(dim in (None, size) for dim, size in zip(dims, shape, strict=True))


def _is_state(name: str, model: Model) -> bool:
    own = model.training_state
    return name in own or name.startswith(tuple(step for step in own if step.endswith("/")))


def _step_of(variable: Variable, model: Model) -> str | None:
    if not variable.optimizer_state:
        return None
    return max((s for s in model.steps if variable.name.startswith(f"{s}/")), key=len, default="")


def _listed(names: list[str], most: int = _MOST_NAMES) -> str:
    return listed([quoted(name, 200) for name in names], most)
