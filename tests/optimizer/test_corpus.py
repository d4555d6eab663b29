import pytest

import graphdsl
from tests import corpus as manifest
from tests import support

RECORDED = manifest.rows(reproduces=["yes"])
if not RECORDED:
    pytest.skip("this needs the corpus of public graphs", allow_module_level=True)


@pytest.mark.parametrize("row", RECORDED, ids=lambda row: row["path"])
def test_an_optimized_graph_gives_the_recorded_outputs(row):
    feeds, expected = manifest.recorded(row)
    path = support.CORPUS / row["path"]
    graph = graphdsl.build(path, optimize=True, device="cpu", inputs=[*feeds], outputs=[*expected])
    results = graph.run(feeds)
    manifest.assert_close({name: results[name.removesuffix(":0")] for name in expected}, expected)
