"""No function file can crash the process: it is refused with the reason, or it runs safely."""

import contextlib
import copy
import itertools
import json
import random
import struct
from pathlib import Path

import every_op
import pytest
from function_files import array_type, described, graph, pack, step, unpack

import plait.core as mx

SAMPLE = (Path(__file__).parents[1] / "data/format_1.plaitfn").read_bytes()
DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
complex64""".split()  # noqa: SIM905
MATRIX, VECTOR = array_type("float32", 2, 4), array_type("float32", 4)
HEADS, FLAG = array_type("float32", 1, 2, 3, 4), array_type("bool")
EXPERTS, IDS = array_type("float32", 2, 4, 4), array_type("int64", 2)


@pytest.fixture
def load(tmp_path):
    def load(data):
        path = tmp_path / "forged.plaitfn"
        path.unlink(missing_ok=True)  # An earlier function may still map the old file.
        path.write_bytes(data)
        return mx.import_function(path)

    return load


def one_step(inputs, op, **fields):
    return described(graph(inputs, [step(op, *range(len(inputs)), **fields)], [len(inputs)]))


def ones(inputs):
    dtypes = [getattr(mx, each["dtype"].replace("bool", "bool_")) for each in inputs]
    with mx.stream(mx.cpu):
        return [mx.ones(each["shape"], dtype) for each, dtype in zip(inputs, dtypes, strict=True)]


def test_every_cut_and_every_changed_byte_is_noticed(load, tmp_path):
    mx.export_function(tmp_path / "whole", lambda: every_op.TABLE * 2)
    whole = (tmp_path / "whole").read_bytes()
    assert load(whole)()[0].tolist() == [[2, -4], [1, 8], [6, 0.5]]
    for place in range(len(whole)):
        with pytest.raises(RuntimeError, match=r"forged\.plaitfn: it is truncated"):
            load(whole[:place])
        # The upper bytes of the description's size take it past the limit.
        reason = "forged" if place < 24 else "limit" if 27 <= place < 32 else "checksum"
        with pytest.raises(RuntimeError, match=reason):
            load(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])


def nested(depth):
    body = graph([FLAG], [], [0])
    for _ in range(depth):
        body = graph([FLAG], [step("cond", 0, 0, graphs=[body, graph([FLAG], [], [0])])], [1])
    return described(body)


PLAIN = graph([VECTOR], [], [0])
BAD_FILES = {
    "format version 2.*newer release": SAMPLE[:8] + struct.pack("<I", 2) + SAMPLE[12:],
    "too long": SAMPLE + b"\0",
    "not a function that Plait exported": b"PK\3\4" + bytes(100),
    "runs past its end": pack(b"{}", length=1000),
    "the limit is 100000000": pack(b"{}", length=2**63),
    "not valid JSON": pack(b'{"metadata": "\xff'),
    "no field 'metadata'": pack(b"[" * 128 + b"]" * 128),
    "nested more than 128": pack(b"[" * 129 + b"]" * 129),
    "null byte": pack(json.dumps(described(PLAIN)).encode() + b"\0and more"),
    "nests more than 16": pack(nested(17)),
    "header": pack(described(PLAIN), constants=b"\xff" * 16),
    "constant that the file lacks": pack(described(PLAIN, constants=[0])),
    "constant lacks the type": pack(described(PLAIN, constants=[0]), unpack(SAMPLE)[1]),
    "too few inputs": pack(described(PLAIN, keywords=["a", "b"])),
    "keywords must ascend": pack(described(PLAIN, keywords=["a", "a"])),
    "random key": pack(described(PLAIN, random_key=True)),
    "no value 1 yet": pack(described(graph([VECTOR], [step("stop_gradient", 1)], [0]))),
}


@pytest.mark.parametrize("reason", BAD_FILES)
def test_a_bad_file_is_refused_with_the_reason(load, reason):
    with pytest.raises(RuntimeError, match=reason):
        load(BAD_FILES[reason])


def test_control_flow_may_nest_as_deep_as_is_stated(load):
    assert load(pack(nested(16)))(mx.array(True))[0].item() is True


def test_brackets_in_a_string_do_not_nest(tmp_path):
    metadata = '\\"' + "[{" * 200 + "\\"
    mx.export_function(tmp_path / "f", lambda: mx.ones(1), metadata=metadata)
    assert mx.import_function(tmp_path / "f", return_metadata=True)[1] == metadata


def test_words_from_the_file_reach_a_message_as_short_plain_text(load):
    words = {"operation": "\x1b[2J" + "x" * 10_000, "noun": "\0", "argument": "\n"}
    function = load(pack(one_step([IDS], "check_index", extent=1, wraps=False, **words)))
    with pytest.raises(IndexError, match="out of range") as error:
        mx.eval(function(mx.array([0, 1], mx.int64)))
    assert str(error.value).isprintable()
    assert len(str(error.value)) < 1000


SCAN = {"carries": 0, "sequences": 1, "length": 2, "reverse": False, "graphs": [PLAIN]}
ATTENTION = {"scale": 1, "causal": False}
REPAIR = {"first_axis": 1, "starts": [0], "strides": [1], "dilations": [1], "gaps": [1]}
REPAIRED = [MATRIX, EXPERTS, EXPERTS]
NORM = {"epsilon": 0, "centred": True}
TEST = graph([VECTOR], [step("literal", value=False, dtype="bool")], [1])
GROWS = graph([VECTOR], [step("concatenate", 0, 0, axis=0)], [1])
BAD_STEPS = [
    ("does not know", [VECTOR], "teleport", {}),
    (r"steps\[0\]\.axis must be an integer", [VECTOR], "argsort", {"axis": 2**32}),
    ("unknown 'float8'", [VECTOR], "astype", {"dtype": "float8"}),
    (r"2\^40 elements", [VECTOR], "broadcast", {"shape": [2**39, 0, 4]}),
    ("negative extent", [], "iota", {"start": 0, "step": 1, "length": -1, "dtype": "int8"}),
    ("inside the array", [VECTOR], "slice", {"starts": [1], "steps": [1], "shape": [4]}),
    ("not every byte", [array_type("uint8", 2)], "bitcast", {"dtype": "bool"}),
    ("must ascend", [MATRIX], "reduce", {"combiner": "sum", "axes": [1, 1]}),
    ("number of operands", [EXPERTS, EXPERTS, IDS, IDS], "gather_mm", {}),
    ("number of operands", [VECTOR], "depends", {"count": 2}),
    ("rows of floats", [array_type("float32")], "softmax", {}),
    ("type of the result", [MATRIX, VECTOR], "softmax_backward", {}),
    ("type of a row", [MATRIX, array_type("float32", 3)], "norm", NORM),
    ("type of a row", [MATRIX, MATRIX, MATRIX], "norm_backward", NORM),
    ("a cosine and a sine", [MATRIX] * 3, "rotate", {"interleaved": False}),
    ("G divides H", [HEADS, *[array_type("float32", 1, 3, 3, 4)] * 2], "attention", ATTENTION),
    ("the window", [HEADS] * 3, "window_attention", {**ATTENTION, "window": -1}),
    ("one to three", REPAIRED, "repair_convolution", {**REPAIR, "first_axis": 2}),
    ("the same channels", [MATRIX, EXPERTS, HEADS], "repair_convolution", REPAIR),
    (
        "must broadcast",
        [array_type("float32", 3, 4), EXPERTS, EXPERTS],
        "repair_convolution",
        REPAIR,
    ),
    ("gaps must be positive", REPAIRED, "repair_convolution", {**REPAIR, "gaps": [0]}),
    ("may overflow", REPAIRED, "repair_convolution", {**REPAIR, "strides": [2**62]}),
    ("the mask", [HEADS] * 4, "attention", ATTENTION),
    ("logsumexp and delta", [HEADS] * 6, "attention_backward", ATTENTION),
    (
        "do not go with",
        [array_type("uint32", 2, 4), MATRIX, MATRIX],
        "dequantize",
        {"bits": 4, "group_size": 32},
    ),
    ("square", [MATRIX], "decompose", {"kind": "cholesky"}),
    ("right-hand sides", [EXPERTS, MATRIX], "decompose", {"kind": "solve"}),
    ("length of the scan", [MATRIX], "scan", {**SCAN, "length": 3}),
    ("fewer operands", [MATRIX], "scan", {**SCAN, "carries": 2**64 - 1, "sequences": 2}),
    ("one row of each", [array_type("float32", 2, 3)], "scan", SCAN),
    (
        "carries of the types",
        [VECTOR],
        "scan",
        {**SCAN, "carries": 1, "sequences": 0, "graphs": [GROWS]},
    ),
    ("one boolean", [VECTOR], "while_loop", {"graphs": [PLAIN, PLAIN]}),
    ("carries of the types", [VECTOR], "while_loop", {"graphs": [TEST, GROWS]}),
    ("branches must agree", [FLAG, VECTOR], "cond", {"graphs": [PLAIN, GROWS]}),
    ("must have 2 graphs", [FLAG, VECTOR], "cond", {"graphs": [PLAIN]}),
]


@pytest.mark.parametrize(("reason", "inputs", "op", "fields"), BAD_STEPS)
def test_a_step_that_breaks_its_contract_is_refused(load, reason, inputs, op, fields):
    with pytest.raises(RuntimeError, match=reason):
        load(pack(one_step(inputs, op, **fields)))


CHECK = {"wraps": False, "operation": "take", "noun": "", "argument": "", "proven": True}
PAIR = array_type("float32", 2)


@pytest.mark.parametrize("bad", [2, -2, 2**62])
@pytest.mark.parametrize("extent", [None, 2, 2**63 - 1])
@pytest.mark.parametrize(
    ("inputs", "use"),
    [
        ([PAIR], step("gather", 1, 2, axis=0)),
        ([PAIR], step("scatter", 1, 2, 1, axis=0, mode="add")),
        ([EXPERTS], step("gather_mm", 1, 1, 2)),
        ([EXPERTS], step("segment_mm", 1, 1, 2, experts=2)),
    ],
)
def test_positions_are_checked_whatever_the_file_says(load, inputs, use, extent, bad):
    """The file has no check, one that claims to be proven, or one that is too lax."""
    check = (
        step("check_index", 0, extent=extent, **CHECK) if extent else step("reshape", 0, shape=[2])
    )
    function = load(pack(described(graph([IDS, *inputs], [check, use], [3]))))
    assert function(mx.array([1, 0], mx.int64), *ones(inputs))[0].min().item() > 0
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        # Computed, so that the plan's own check is the one that meets them.
        mx.eval(function(mx.array([0, bad], mx.int64) + 0, *ones(inputs)))


def test_a_row_may_go_to_no_expert(load):
    function = load(pack(one_step([EXPERTS, EXPERTS, IDS], "gather_mm")))
    (result,) = function(*ones([EXPERTS, EXPERTS]), mx.array([-1, 1], mx.int64))
    assert result[:, 0, 0].tolist() == [0, 4]


def runs(load, data, *args, **kwargs):
    """Whether the file is accepted and runs. Anything else must be an ordinary error."""
    try:
        function = load(data)
    except RuntimeError as error:
        assert "forged.plaitfn: " in str(error)
        return False
    with contextlib.suppress(ValueError, IndexError, MemoryError, RuntimeError):
        mx.eval(function(*args, **kwargs))
        return True
    return False


def steps_for_any_dtype():
    for combiner in "sum", "product", "max", "min", "logaddexp":
        for axes in [], [0], [0, 1]:
            yield 1, "reduce", {"combiner": combiner, "axes": axes}
        yield 1, "arg_reduce", {"combiner": combiner, "axis": 0}
        yield 1, "cumulative", {"combiner": combiner, "axis": 1, "reverse": True}
    for kind in "lu", "cholesky", "qr", "eigh", "eig", "thin_svd", "full_svd", "solve_upper":
        yield 1 + kind.startswith("solve"), "decompose", {"kind": kind}
    yield from [(1, "argsort", {"axis": 0}), (2, "matmul", {}), (2, "softmax_backward", {})]
    yield from [(1, "logsumexp", {}), (2, "norm_backward", NORM)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_empty_shape_runs_or_is_refused(load, dtype):
    """A file can ask for combinations that no op makes."""
    accepted = 0
    for shape, (count, op, fields) in itertools.product([(3, 3), (0, 3)], steps_for_any_dtype()):
        inputs = [array_type(dtype, *shape)] * count
        accepted += runs(load, pack(one_step(inputs, op, **fields)), *ones(inputs))
    for mode in "assign", "add", "multiply", "max", "min":
        inputs = [array_type(dtype, 2), IDS, array_type(dtype, 2)]
        assert runs(load, pack(one_step(inputs, "scatter", axis=0, mode=mode)), *ones(inputs))
    # Every dtype has 12 reductions, 4 running totals and a sort of each shape, and 2 arg_reduces.
    assert accepted >= 2 * (12 + 4 + 1) + 2


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutate(body, rng):
    """Changes one field, mostly to something that is nearly right."""
    all_places = list(places(body))
    holder, key = rng.choice(all_places)
    old = holder[key]
    if rng.random() < 0.05:
        holder[key] = rng.choice([None, "", [], {}, 0.5, -1, 2**31, 2**62, -(2**63), 2**64 - 1])
    elif isinstance(old, bool):
        holder[key] = not old
    elif isinstance(old, int):
        holder[key] = rng.choice([old - 1, old + 1, 0, 1, -old, rng.randrange(abs(old) + 2)])
    elif key == "dtype":
        holder[key] = rng.choice(DTYPES)
    elif isinstance(old, list) and old:
        holder[key] = rng.choice([old[1:], old[:-1], old[::-1], [*old, copy.deepcopy(old[-1])]])
    else:
        others = [each[name] for each, name in all_places if name == key]
        holder[key] = copy.deepcopy(rng.choice(others))


def fuzz(load, family, seeds):
    """How many of the changed files ran."""
    description, constants = unpack(every_op.sample_of(family).read_bytes())
    (original,) = (each for each in description["signatures"] if each["keywords"] == [family])
    # A changed loop may never end, so it is given an argument that no signature takes.
    arguments = {} if family == "loop" else {family: every_op.argument()}
    accepted = 0
    for seed in seeds:
        signature = copy.deepcopy(original)
        mutate(signature["graph"], random.Random(seed))
        data = pack({"metadata": "", "signatures": [signature]}, constants)
        accepted += runs(load, data, **arguments)
    return accepted


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_a_file_with_a_good_checksum_and_a_changed_field(load, family):
    accepted = fuzz(load, family, range(100))
    assert family == "loop" or 5 < accepted < 95
