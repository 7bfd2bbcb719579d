"""An imported function runs on the importer's device, but for what only the CPU can do."""

import every_op
import pytest
from on_both import assert_devices_agree

import plait.core as mx

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_every_op_of_the_format_matches_the_cpus(family):
    imported = mx.import_function(every_op.sample_of(family))

    def seeded(x):
        mx.random.seed(0)
        return list(imported(**{family: x}))

    assert_devices_agree(seeded, every_op.argument(), tolerance=1e-4)


def test_float64_stays_on_the_cpu(tmp_path):
    def function(x):
        return ((x * x).astype(mx.float64) + 1e-12).sum() - (x * x).sum()

    x = mx.array([1.0, 2.0])
    mx.export_function(tmp_path / "double.plaitfn", function, x)
    imported = mx.import_function(tmp_path / "double.plaitfn")
    assert_devices_agree(lambda x: list(imported(x)), x, tolerance=0)
