"""Arrays go to PyTorch and come back, by DLPack."""

import numpy as np
import pytest
import torch

import plait.core as mx

NAMES = "uint8 int8 int16 int32 int64 float16 bfloat16 float32 complex64"


@pytest.mark.parametrize("name", NAMES.split())
def test_both_directions(name):
    dtype = getattr(mx, name)
    tensor = torch.arange(12).reshape(3, 4).to(getattr(torch, name))
    for view in (
        tensor,
        tensor.T,
        tensor[1:, ::2],
        tensor[0].expand(2, 4),
        tensor[1, 1],
        tensor[:0],
    ):
        for array in (mx.array(view), mx.from_dlpack(view), mx.from_dlpack(view, copy=False)):
            assert (array.dtype, array.tolist()) == (dtype, view.tolist())
            back = torch.from_dlpack(array)
            assert (back.dtype, back.tolist()) == (view.dtype, view.tolist())


def test_memory_is_shared_on_request():
    array = mx.arange(8).astype(mx.bfloat16)
    whole, part = (torch.from_dlpack(each, copy=False) for each in (array, array[2:]))
    assert part.data_ptr() == whole.data_ptr() + 4
    tensor = torch.ones(3)
    assert (
        torch.from_dlpack(mx.from_dlpack(tensor, copy=False), copy=False).data_ptr()
        == tensor.data_ptr()
    )


def test_a_reversed_array_is_copied():
    assert torch.from_dlpack(mx.arange(3)[::-1]).tolist() == [2, 1, 0]


@pytest.mark.filterwarnings("ignore:The given .* is not writable")
@pytest.mark.parametrize(
    "export",
    [torch.from_dlpack, torch.as_tensor, torch.asarray, lambda a: torch.from_numpy(np.asarray(a))],
)
def test_a_write_reaches_no_other_array(export):
    weights = mx.array([1.0, 2.0])
    backup = mx.array(weights)
    assert export(weights).mul_(2).tolist() == [2, 4]
    assert backup.tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:The given .* is not writable")
@pytest.mark.parametrize("export", [torch.from_dlpack, torch.as_tensor, torch.asarray])
def test_a_write_does_not_reach_the_array_itself(export):
    weights = mx.array([1.0, 2.0])
    export(weights).mul_(2)
    assert weights.tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:The given .* is not writable")
@pytest.mark.parametrize(
    "export", [torch.as_tensor, torch.asarray, lambda a: torch.frombuffer(a, dtype=torch.float32)]
)
def test_a_tensor_keeps_its_values_when_memory_is_reused(export):
    tensor = export(mx.ones(5000) + 1)
    mx.eval([mx.arange(5000.0) + index for index in range(9)])
    assert tensor.tolist() == [2] * 5000


def test_a_parameter_gives_its_values():
    assert mx.array(torch.nn.Parameter(torch.ones(2))).tolist() == [1, 1]


def test_a_lazy_conjugate_is_not_mistaken_for_its_source():
    conjugate = torch.tensor([1 + 2j]).conj()
    assert mx.array(conjugate).tolist() == [1 - 2j]
    assert mx.array(conjugate.imag).tolist() == [-2]
