import pytest

from graphdsl import registry
from graphdsl.ir.graph import Node, TensorId
from graphdsl.registry import traits as table
from graphdsl.registry.traits import Trait, forwarded_inputs, forwarding_ports, ops_with, traits

OPS = [registry.get(name) for name in registry.names(public=False)]


def test_every_listed_op_exists():
    sets = [value for name, value in vars(table).items() if name.endswith("_OPS")]
    assert [op for op in set(table.LISTED).union(*sets) if not registry.in_snapshot(op)] == []


def test_the_opdefs_agree_with_the_roles():
    assert {op.name for op in OPS if "key_dtype" in op.attrs and op.stateful} == table.TABLE_OPS
    updates = {op.name for op in OPS if op.inputs and op.inputs[0].name == "var"}
    assert len(updates) > 50
    assert updates <= ops_with(Trait.WRITES_STATE)


def test_an_op_that_takes_a_seed_attribute_and_gives_numbers_is_never_pure():
    seeded = [op.name for op in OPS if {"seed", "seed2"} <= op.attrs.keys() and op.stateful]
    assert len(seeded) > 20
    assert [op for op in seeded if not traits(op) & Trait.EFFECTS] == []


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("ScatterNdMax", Trait.STATE),
        ("ScatterNd", Trait(0)),
        ("Multinomial", Trait.RANDOM),
        ("RandomGammaGrad", Trait(0)),
        ("SpaceToBatchND", Trait(0)),
        ("ReadFile", Trait.READS_FILE),
        ("QueueDequeue", Trait.EFFECTS),
        ("SomeCustomOp", Trait.EFFECTS),
    ],
)
def test_traits_do_not_follow_from_spelling(op, expected):
    assert traits(op) == expected


@pytest.mark.parametrize(
    ("op", "forwarded", "ports"),
    [
        ("IdentityN", [(0,), (1,)], [[0], [1]]),
        ("RefSwitch", [(0,), (0,)], [[0, 1], []]),
        ("Merge", [(0, 1), ()], [[0], [0]]),
        ("AddV2", [(), ()], [[], []]),
    ],
)
def test_forwarding_goes_by_port(op, forwarded, ports):
    node = Node("n", op, (TensorId("a"), TensorId("b")))
    assert [forwarded_inputs(node, port) for port in (0, 1)] == forwarded
    assert [forwarding_ports(node, index) for index in (0, 1)] == ports
