"""Arrays, layers and optimizers that the first release stored still load, and give what they gave.

Run as a script, this writes such a pickle, or fills a folder that exists. data/objects_1.pickle and
data/state_1 are never written again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from nn_checks import assert_trees_close, flat

import plait.core as mx
from plait import nn, optimizers
from plait.utils import tree_flatten, tree_unflatten

SAMPLE = Path(__file__).parents[1] / "data/objects_1.pickle"
STATE = SAMPLE.with_name("state_1")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool_", *INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64"]
TABLE = np.array([[0, 1, 2], [3, 5, 127]])


def layers():
    """Each with its arguments."""
    row, line, ids = mx.random.normal((2, 32)), mx.random.normal((1, 4, 2)), mx.array([1, 0])
    square, cube = mx.random.normal((1, 2, 2, 2)), mx.random.normal((1, 2, 2, 2, 2))
    plain = "CELU ELU GELU GLU HardShrink HardTanh Hardswish Identity LeakyReLU LogSigmoid "
    plain += "LogSoftmax Mish PReLU ReLU ReLU2 ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus "
    plain += "Softshrink Softsign Step Tanh Dropout Dropout2d"
    yield from ((getattr(nn, name)(), line) for name in plain.split())
    for name in "BatchNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "RoPE":
        yield getattr(nn, name)(2), line
    for name in "Linear", "RNN", "GRU", "LSTM", "AllToShardedLinear", "ShardedToAllLinear":
        yield getattr(nn, name)(2, 2), line
    for rank, x in enumerate([line, square, cube], start=1):
        for name in "Conv", "ConvTranspose":
            yield getattr(nn, f"{name}{rank}d")(2, 1, 1), x
        for name in "AvgPool", "MaxPool":
            yield getattr(nn, f"{name}{rank}d")(2), x
    yield nn.Sequential(nn.GroupNorm(1, 2), nn.Upsample(2), nn.MoE(2, 3, 3, 2), nn.relu), line
    yield nn.Transformer(2, 1, 1, 1), line, line, None, "causal", None
    yield nn.Bilinear(2, 2, 1), line, line
    yield nn.ALiBi(), square
    yield nn.Dropout3d(), cube
    yield nn.SinusoidalPositionalEncoding(4), ids
    yield nn.Embedding(2, 2), ids
    yield nn.QuantizedEmbedding(2, 32, group_size=32), ids
    yield nn.QuantizedLinear(32, 2, group_size=32), row
    yield nn.QuantizedExpertLinear(32, 2, 2, group_size=32), row[:, None], ids
    yield nn.FullyShardedModule(nn.Linear(2, 2)), line


def update_rules():
    decays = [optimizers.exponential_decay(0.1, 0.9), optimizers.step_decay(0.1, 0.5, 1)]
    warm_up = [optimizers.linear_schedule(0, 0.1, 1), optimizers.cosine_decay(0.1, 5)]
    rates = [0.1, *decays, optimizers.join_schedules(warm_up, [1])]
    names = "SGD RMSprop Adagrad AdaDelta Adam AdamW Adamax Lion Adafactor Muon"
    for index, name in enumerate(names.split()):
        yield getattr(optimizers, name)(rates[index % len(rates)])
    yield optimizers.MultiOptimizer([optimizers.SGD(0.1, momentum=0.9)])


def output_of(layer, *arguments):
    mx.random.seed(1)
    return layer(*arguments)


def step_of(optimizer):
    weights = {"weight": mx.array([[1.0, -2.0], [0.5, 3.0]])}
    return optimizer.apply_gradients({"weight": mx.sin(weights["weight"])}, weights)


def case_of(*case):
    """A pickle of its own, taken before the call whose result is beside it."""
    return pickle.dumps(case), output_of(*case)


def write(path):
    rules = list(update_rules())
    for optimizer in rules:
        step_of(optimizer)
    cases = {type(case[0]).__name__: case_of(*case) for case in layers()}
    cases |= {type(rule).__name__: (pickle.dumps((rule,)), step_of(rule)) for rule in rules}
    Path(path).write_bytes(pickle.dumps(cases))


def more_layers():
    rows = mx.random.normal((3, 32))
    yield nn.QuantizedAllToShardedLinear(32, 2, group_size=32), rows
    yield nn.QuantizedShardedToAllLinear(32, 2, group_size=32), rows
    mixture = nn.MoE(32, 32, 2, 1)
    nn.quantize(mixture, group_size=32, bits=3)
    yield mixture, rows


def half_precision_pair():
    """Its steps are too small for bfloat16, so they count only through the remainders."""
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))
    model.set_dtype(mx.bfloat16)
    model.layers[1].freeze(keys="bias")
    return model, optimizers.AdamW(optimizers.cosine_decay(3e-4, 20), bias_correction=True)


def after_three_steps(model, optimizer):
    for _ in range(3):
        optimizer.update(model, model.trainable_parameters())
    return dict(tree_flatten({"model": model.parameters(), "optimizer": optimizer.state}))


def write_state(folder):
    arrays = {name: mx.array(TABLE.T).astype(getattr(mx, name)).T for name in DTYPES}
    mx.savez_compressed(folder / "arrays.npz", **arrays)
    mx.save_safetensors(folder / "arrays.safetensors", arrays)
    pair = model, optimizer = half_precision_pair()
    after_three_steps(*pair)
    for suffix in "npz", "safetensors":
        model.save_weights(str(folder / f"weights.{suffix}"))
    mx.save_safetensors(folder / "optimizer.safetensors", dict(tree_flatten(optimizer.state)))
    cases = {type(case[0]).__name__: case_of(*case) for case in more_layers()}
    constants = [mx.cpu, *(getattr(mx, name) for name in DTYPES)]
    pickles = {"arrays": arrays, "constants": constants, "layers": cases, "training": pair}
    for name, value in pickles.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    mx.save_safetensors(folder / "expected.safetensors", after_three_steps(*pair))


def stored(name):
    path = STATE / name
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else mx.load(path)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    (write_state if target.is_dir() else write)(target)

CASES = pickle.loads(SAMPLE.read_bytes()) | stored("layers.pickle")


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_it_gave(name):
    pickled, expected = CASES[name]
    restored, *arguments = pickle.loads(pickled)
    assert type(restored) is getattr(nn, name, None) or type(restored) is getattr(optimizers, name)
    result = output_of(restored, *arguments) if arguments else step_of(restored)
    assert_trees_close(result, expected)


@pytest.mark.parametrize("suffix", ["pickle", "npz", "safetensors"])
def test_arrays_keep_their_dtypes_and_values(suffix, on_cpu):
    arrays = stored(f"arrays.{suffix}")
    assert arrays.keys() == set(DTYPES)
    for name, array in arrays.items():
        assert array.dtype == getattr(mx, name)
        assert array.tolist() == (TABLE != 0 if name == "bool_" else TABLE).tolist()


def test_a_device_and_the_dtypes_are_the_same_ones():
    assert stored("constants.pickle") == [mx.cpu, *(getattr(mx, name) for name in DTYPES)]


@pytest.mark.parametrize("source", ["training.pickle", "weights.npz", "weights.safetensors"])
def test_training_in_half_precision_goes_on_as_it_would_have(source):
    if source.endswith(".pickle"):
        model, optimizer = stored(source)
    else:
        model, optimizer = half_precision_pair()
        model.load_weights(str(STATE / source))
        optimizer.state = tree_unflatten(list(stored("optimizer.safetensors").items()))
    found = flat(after_three_steps(model, optimizer))
    for name, expected in flat(stored("expected.safetensors")).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-7, err_msg=name)
