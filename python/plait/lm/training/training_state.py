"""Writes and restores the arrays of a checkpoint that are not in its model or adapter files.

They are stored whole, so the files do not depend on how the processes shared the experts.
"""

from collections.abc import Iterator
from pathlib import Path

import plait.core as mx
from plait import nn
from plait.lm.errors import name_some
from plait.lm.files.tensors import Tensors
from plait.lm.parallel import gather_to_rank_zero, local_shard
from plait.lm.training.trainer import Trainer, Tree
from plait.nn.layers.moe import sharded_parameters
from plait.utils import tree_flatten, tree_map_with_path

# Rank 0 holds no more than about this much of the other processes' state at a time.
_FILE_BYTES = 2**30
_RANDOM_KEYS = "random_keys"


def write_state(trainer: Trainer, folder: Path | None, *, weights: bool) -> list[str]:
    """Returns the names of the files. All processes call it, and only rank 0 has a `folder`."""
    names = []
    for number, arrays in enumerate(_in_shards(_whole_arrays(trainer, weights)), 1):
        names.append(f"state-{number}.safetensors")
        if folder is not None:
            mx.save_safetensors(str(folder / names[-1]), arrays)
    return names


def unfreeze_stored_biases(model: nn.Module, tensors: Tensors) -> None:
    """Plait 0.1.0 trained the biases of the layers that it quantized, and its runs still do."""
    for path, layer in model.named_modules():
        if isinstance(layer, nn.QuantizedLinear) and f"weights.{path}.bias" in tensors.arrays:
            layer.unfreeze(keys="bias")


def restore_state(trainer: Trainer, tensors: Tensors, *, weights: bool) -> None:
    """With more processes than there were, the new ones keep the random key that they have."""
    group, sharded = trainer.group, _sharded(trainer)

    def stored(name: str, current: mx.array) -> mx.array:
        if name.endswith(".rounded") and name not in tensors.arrays:
            # Plait 0.1.0 did not store it. Its remainders belong to the weights that it stored.
            weight = "weights" + name.removeprefix("optimizer").removesuffix(".rounded")
            tensors.require([weight])
            tensors.add(name, tensors.arrays[weight].view(mx.uint16))
        tensors.require([name])
        array = tensors.arrays[name]
        if name in sharded:
            array = local_shard(array, group)
        if (array.shape, array.dtype) != (current.shape, current.dtype):
            raise tensors.error(f"the tensor {name} does not fit this model")
        return array

    state = tree_map_with_path(stored, _state(trainer, weights))
    if unused := tensors.arrays.keys() - {_RANDOM_KEYS, *dict(tree_flatten(state))}:
        raise tensors.error(f"the tensor {name_some(unused)} has no place in this run")
    trainer.optimizer.state = state["optimizer"]
    trainer.model.update(state["weights"])
    tensors.require([_RANDOM_KEYS])
    if group.rank() < len(keys := tensors.arrays[_RANDOM_KEYS]):
        mx.random.state[0] = keys[group.rank()]
    mx.eval(state, mx.random.state)


def _state(trainer: Trainer, weights: bool) -> Tree:
    trained = trainer.model.trainable_parameters() if weights else {}
    return {"optimizer": trainer.optimizer.state, "weights": trained}


def _sharded(trainer: Trainer) -> set[str]:
    """The names of the arrays of which this process holds only its share."""
    paths = sharded_parameters(trainer.model)
    return {f"weights.{path}" for path in paths} | {
        f"optimizer.{name}"
        for name, _ in tree_flatten(trainer.optimizer.state)
        if name.rpartition(".")[0] in paths
    }


def _whole_arrays(trainer: Trainer, weights: bool) -> Iterator[tuple[str, mx.array]]:
    group = trainer.group
    yield _RANDOM_KEYS, gather_to_rank_zero(mx.random.state[0][None], group)
    sharded = _sharded(trainer)
    for name, array in sorted(dict(tree_flatten(_state(trainer, weights))).items()):
        yield name, gather_to_rank_zero(array, group) if name in sharded else array


def _in_shards(named: Iterator[tuple[str, mx.array]]) -> Iterator[dict[str, mx.array]]:
    portion: dict[str, mx.array] = {}
    size = 0
    for name, array in named:
        portion[name] = array
        size += array.nbytes
        if size >= _FILE_BYTES:
            yield portion
            portion.clear()
            size = 0
    if portion:
        yield portion
