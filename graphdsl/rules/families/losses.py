"""Cross-entropy and CTC."""

from __future__ import annotations

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.context import RuleContext, Table


def _broadcast_labels(n: RuleContext) -> None:
    logits, labels = n.dims("features"), n.dims("labels")
    if not checks.fits(labels, logits):
        shapes = f"labels has the shape {show_dims(labels)} and features {show_dims(logits)}"
        message = f"{shapes}, so one is repeated to fit the other"
        hint = "give a distribution for each row, or use SparseSoftmaxCrossEntropyWithLogits"
        raise n.error("broadcast-labels", "labels", message, hint)


def _class_numbers(n: RuleContext) -> None:
    classes = checks.expect_rank(n, "features", 2)[1]
    checks.expect_indices(n, "labels", n.value("labels"), classes, "the class axis of features")


def _targets(n: RuleContext) -> None:
    classes, targets = n.size("predictions", 1), n.numbers("targets")
    if outside := [target for target in targets if not 0 <= target < classes]:
        message = f"target {outside[0]} is not one of the {classes} classes, so it is never a hit"
        raise n.warning("no-effect", "targets", message)


def _ctc_lengths(n: RuleContext) -> None:
    longest, steps = max(n.numbers("sequence_length"), default=0), n.size("inputs", 0)
    if longest > steps:
        message = f"{n.subject('sequence_length')} holds {longest}, but inputs has {steps} steps"
        raise n.error("out-of-range", "sequence_length", message, "inputs is time, batch, classes")


def _blank_index(n: RuleContext) -> None:
    classes = n.size("inputs", 2)
    checks.within("blank_index", -classes, classes - 1)(n)


def _ctc_labels(n: RuleContext) -> None:
    _, batch, classes = checks.expect_rank(n, "inputs", 3)
    checks.expect_indices(n, "labels_values", n.value("labels_values"), None, "")
    checks.expect_coordinates(n, "labels_indices", (batch, None), "the labels")
    checks.expect_ascending(n, "labels_indices", n.value("labels_indices"))
    if classes and (highest := max(n.numbers("labels_values"), default=-1)) >= classes - 1:
        message = f"label {highest} ends its sequence: the last of {classes} classes is the blank"
        raise n.error("index-out-of-range", "labels_values", message, "give inputs one more class")


RULES: Table = {
    "SoftmaxCrossEntropyWithLogits": [_broadcast_labels],
    "SparseSoftmaxCrossEntropyWithLogits": [_class_numbers],
    "InTopK InTopKV2": [_targets],
    "CTCLoss CTCGreedyDecoder CTCBeamSearchDecoder": [checks.not_empty("inputs"), _ctc_lengths],
    "CTCLoss": [checks.within("sequence_length", 0), _ctc_labels],
    "CTCGreedyDecoder": [_blank_index],
    "CTCBeamSearchDecoder": [checks.ordered("top_paths", "beam_width", strictly=False)],
}
