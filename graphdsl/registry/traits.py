"""What each op is for and what effects it has, listed by exact name.

The OpDef's `is_stateful` is not enough: Assign, ScatterNdMax and ReadFile lack it, and it does
not say which effect an op has.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import Flag, auto
from functools import cache

from graphdsl.ir.graph import Node, TensorId
from graphdsl.registry.lookup import get, in_snapshot


class Trait(Flag):
    # Roles.
    PLACEHOLDER = auto()
    VARIABLE = auto()
    TABLE = auto()
    INITIALIZES = auto()  # gives a variable or a table its whole contents
    SEEDED = auto()  # draws random numbers that follow from its inputs alone
    OPTIMIZES = auto()  # applies a gradient to the variable that is its first input
    # Effects.
    READS_STATE = auto()
    WRITES_STATE = auto()  # and a later call can see the change
    LOCAL_EFFECT = auto()  # must run where it is written, but leaves nothing behind
    RANDOM = auto()
    BLOCKS = auto()  # may wait for another op or thread
    READS_FILE = auto()
    WRITES_FILE = auto()
    CALLS_PYTHON = auto()
    OTHER_IO = auto()  # reaches a stream or a socket, or a file if an attribute names one
    ASSUMED = auto()  # the op is not listed, so it may have any effect

    STATE = READS_STATE | WRITES_STATE
    DOES_IO = READS_FILE | WRITES_FILE | CALLS_PYTHON | OTHER_IO
    EFFECTS = STATE | LOCAL_EFFECT | RANDOM | BLOCKS | DOES_IO | ASSUMED
    ACTS = WRITES_STATE | LOCAL_EFFECT | BLOCKS | DOES_IO | ASSUMED  # even if nothing reads it


LOOP_OPS = frozenset({"While", "StatelessWhile"})
BRANCH_OPS = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
# The ops that pass their functions their last inputs, and the attribute whose results they give.
RESULT_ATTRS = dict.fromkeys(LOOP_OPS, "body") | dict.fromkeys(CALL_OPS, "f")
RESULT_ATTRS |= {"If": "then_branch", "StatelessIf": "then_branch"}
RESULT_ATTRS |= {"Case": "branches", "StatelessCase": "branches"}
# Control flow without functions.
SWITCH_OPS, MERGE_OPS, ENTER_OPS, EXIT_OPS = (
    frozenset({op, f"Ref{op}"}) for op in ("Switch", "Merge", "Enter", "Exit")
)
WITHOUT_REFERENCES = {
    f"Ref{op}": op for op in ("Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration")
}
# These write into their first input, and nothing in their OpDef says so.
IN_PLACE_OPS = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate"})
_COPYING_OPS = frozenset({"Identity", "RefIdentity", "IdentityN"})
_FORWARDING_OPS = _COPYING_OPS | ENTER_OPS | EXIT_OPS | {"NextIteration", "RefNextIteration"}

# `A{,V2}` stands for `A AV2`. An op that is listed has only the traits that it is listed under.
_TABLE = {
    Trait(0): "While If Case StatefulPartitionedCall StatelessRandomGetAlg GuaranteeConst "
    "Ref{Identity,Switch,Merge,Select,Enter,Exit,NextIteration}",
    Trait.PLACEHOLDER: "Placeholder{,V2,WithDefault}",
    Trait.VARIABLE | Trait.READS_STATE: "VarHandleOp Variable{,V2}",
    Trait.TABLE | Trait.READS_STATE: "{,Mutable,MutableDense}HashTable{,V2} "
    "MutableHashTableOfTensors{,V2} Anonymous{,Mutable,MutableDense}HashTable "
    "AnonymousMutableHashTableOfTensors",
    Trait.INITIALIZES | Trait.WRITES_STATE: "Assign{,VariableOp} LookupTableImport{,V2} "
    "InitializeTable{,FromTextFile}{,V2} InitializeTableFromDataset",
    Trait.READS_STATE: "ReadVariableOp ResourceGather{,Nd} VariableShape VarIsInitializedOp "
    "IsVariableInitialized LookupTable{Find,Size,Export}{,V2} Timestamp DeviceIndex "
    "BoostedTrees{Predict,EnsembleResourceHandleOp}",
    Trait.STATE: "Assign{Add,Sub}{,VariableOp} RngReadAndSkip "
    "{,Resource}{CountUpTo,StridedSliceAssign} LookupTable{Insert,InsertV2,RemoveV2} "
    "{,Resource}Scatter{Mul,Div} {,Resource}Scatter{,Nd}{Add,Sub,Min,Max,Update}",
    Trait.STATE | Trait.OPTIMIZES: ""
    "{,Resource}{,Sparse}Apply{Adadelta,Adagrad,AdagradDA,AdagradV2,CenteredRMSProp,Ftrl,FtrlV2} "
    "{,Resource}{,Sparse}Apply{Momentum,ProximalAdagrad,ProximalGradientDescent,RMSProp} "
    "{,Resource}Apply{AdaMax,Adam,AddSign,GradientDescent,PowerSign} "
    "Resource{,Sparse}ApplyKerasMomentum ResourceApplyAdamWithAmsgrad",
    Trait.LOCAL_EFFECT: "Assert CheckNumerics{,V2} Empty DeepCopy CudnnRNN{,Backprop}{,V2,V3} "
    "{,Destroy}TemporaryVariable Stack{,Push,Pop,Close}{,V2} DisableCopyOnRead XlaCallModule "
    "TensorArray{,Grad,Read,Write,Gather,Scatter,Concat,Split,Size,Close}{,V2,V3}",
    Trait.RANDOM: "Random{Uniform,UniformInt,StandardNormal,Gamma,Poisson,PoissonV2,Shuffle,Crop} "
    "{,Parameterized}TruncatedNormal Multinomial NonDeterministicInts Fractional{Avg,Max}Pool "
    "SampleDistortedBoundingBox{,V2} {Uniform,LogUniform,FixedUnigram}CandidateSampler",
    Trait.RANDOM | Trait.WRITES_STATE: "Stateful{Uniform,UniformInt,UniformFullInt,RandomBinomial} "
    "Stateful{StandardNormal,StandardNormalV2,TruncatedNormal} "
    "{Learned,ThreadUnsafe}UnigramCandidateSampler",
    Trait.SEEDED: "StatelessRandom{Uniform,UniformInt,UniformFullInt,Normal}{,V2} "
    "StatelessRandom{Binomial,Poisson,GammaV2,GammaV3} StatelessTruncatedNormal{,V2} "
    "Stateless{ParameterizedTruncatedNormal,Multinomial,Shuffle,SampleDistortedBoundingBox}",
    Trait.BLOCKS: "Batch{,Function} Unbatch{,Grad} {Tensor,TensorSlice,Range,Reduce}Dataset "
    "DatasetToSingleElement",
    Trait.READS_FILE: "ReadFile MatchingFiles ImmutableConst Restore{,V2,Slice} RecordInput "
    "InitializeTableFromTextFile{,V2} GenerateVocabRemapping LoadAndRemapMatrix LMDBReader "
    "{WholeFile,TextLine,TFRecord,FixedLengthRecord}Reader{,V2} {TextLine,Load}Dataset "
    "{TFRecord,FixedLengthRecord,CSV}Dataset{,V2} {,Experimental}{LMDB,Sql,MatchingFiles}Dataset "
    "ExperimentalCSVDataset Snapshot{ChunkDataset,DatasetReader,NestedDatasetReader} "
    "ListSnapshotChunksDataset DTensorRestoreV2",
    Trait.WRITES_FILE: "WriteFile Save{,V2,Slices} MergeV2Checkpoints {Save,Snapshot}Dataset{,V2} "
    "{,Experimental}DatasetToTFRecord CreateSummary{File,Db}Writer DumpTensor",
    Trait.CALLS_PYTHON: "PyFunc{,Stateless} EagerPyFunc",
    Trait.OTHER_IO: "Print{,V2} Debug{Identity,NanCount,NumericSummary} Copy{,Host} CacheDataset "
    "DecodeProtoV2 EncodeProto RegisterDataset{,V2} DatasetFromGraph XlaCustomCall{,V2} "
    "RemoteCall",
    Trait.OTHER_IO | Trait.STATE | Trait.BLOCKS | Trait.ASSUMED: "CacheDatasetV2 Skipgram "
    "DataServiceDataset{,V2,V3,V4} DistributedSave DebugIdentity{V2,V3} Send Recv "
    "Rpc{Call,Client,Server,ServerStart} FileSystemSetConfiguration CalibrationStatisticsSaver "
    "StoreMinibatchStatisticsInFdo Collective{Reduce,Gather,BcastSend,BcastRecv}{,V2} "
    "Collective{AllToAllV2,AllToAllV3,ReduceV3,ReduceScatterV2,InitializeCommunicator}",
}  # fmt: skip


def _expand(text: str) -> list[str]:
    found = re.fullmatch(r"(\w*)\{(.*?)\}(.*)", text)
    if found is None:
        return [text]
    return [op for part in found[2].split(",") for op in _expand(found[1] + part + found[3])]


LISTED: dict[str, Trait] = {}
for _traits, _words in _TABLE.items():
    for _op in (op for word in _words.split() for op in _expand(word)):
        LISTED[_op] = LISTED[_op] | _traits if _op in LISTED else _traits


@cache
def traits(op: str) -> Trait:
    """An unlisted op that is stateful, takes a reference or is unknown has every effect."""
    if op in LISTED:
        return LISTED[op]
    found = get(op) if in_snapshot(op) else None
    is_plain = found and not found.stateful and not any(a.by_reference for a in found.inputs)
    return Trait(0) if is_plain else Trait.EFFECTS


@cache
def ops_with(trait: Trait) -> frozenset[str]:
    """Returns the ops that are known, and not merely assumed, to have any of these traits."""
    return frozenset(op for op, found in LISTED.items() if found.value & trait.value)


PLACEHOLDER_OPS = ops_with(Trait.PLACEHOLDER)
REQUIRED_INPUT_OPS = PLACEHOLDER_OPS - {"PlaceholderWithDefault"}
# These have no effect, yet a node of the same value cannot stand in for one.
STRUCTURAL_OPS = PLACEHOLDER_OPS | SWITCH_OPS | MERGE_OPS | _FORWARDING_OPS - _COPYING_OPS
STRUCTURAL_OPS |= {"LoopCond", "ControlTrigger"}
VARIABLE_OPS = ops_with(Trait.VARIABLE)
TABLE_OPS = ops_with(Trait.TABLE)
STATIC_TABLE_OPS = frozenset({"HashTable", "HashTableV2", "AnonymousHashTable"})
MUTABLE_TABLE_OPS = TABLE_OPS - STATIC_TABLE_OPS
STORED_OPS = VARIABLE_OPS | MUTABLE_TABLE_OPS  # the state that a checkpoint holds


def forwarded_inputs(node: Node, port: int) -> tuple[int, ...]:
    """Returns the inputs whose value an output may pass on. That does not make it removable."""
    if node.op in MERGE_OPS:
        return () if port else tuple(range(len(node.inputs)))
    if node.op in SWITCH_OPS:
        return (0,) if port < 2 and node.inputs else ()
    return (port,) if node.op in _FORWARDING_OPS and port < len(node.inputs) else ()


def forwarding_ports(node: Node, input_index: int) -> list[int]:
    """Returns the outputs that may pass an input on: the inverse of `forwarded_inputs`."""
    return [p for p in sorted({0, 1, input_index}) if input_index in forwarded_inputs(node, p)]


def source_of(nodes: Mapping[str, Node], tensor: TensorId) -> TensorId:
    """Returns the tensor that this is a copy of. Control flow is not looked through."""
    while (node := nodes[tensor.node]).op in _COPYING_OPS:
        tensor = node.inputs[forwarded_inputs(node, tensor.port)[0]]
    return tensor
