"""mx.profile: what it counts, the lines that it names, and its two reports."""

import inspect
import json

import pytest

import plait.core as mx


def here(lines_on=0):
    return f"test_profile.py:{inspect.currentframe().f_back.f_lineno + lines_on}"


def named(profile, name):
    return [event for event in profile.events if event.name == name]


@pytest.mark.parametrize("transform", [lambda function: function, mx.compile])
def test_a_product_and_its_gradient_have_their_line_and_their_work(transform):
    x, w, line = mx.ones((30, 20)) + 1, mx.ones((20, 10)) + 1, here(4)
    mx.eval(x, w)

    def loss(w):
        y = x @ w
        return mx.tanh(y).sum()

    with mx.profile() as profile:
        mx.eval(transform(mx.grad(loss))(w))
    forward, backward = named(profile, "matmul")
    assert (forward.backward, backward.backward) == (False, True)
    assert forward.operands == "float32(30, 20), float32(20, 10) -> float32(30, 10)"
    for event in forward, backward:
        assert event.line.endswith(line)
        assert (event.flops, event.bytes) == (2 * 30 * 20 * 10, 4 * (600 + 200 + 300))
        assert 0 < event.own_seconds <= event.seconds <= profile.seconds


def test_the_table_gives_the_rates_of_a_kernel():
    x = mx.ones((200, 200)) + 1
    mx.eval(x)
    with mx.profile() as profile:
        mx.eval(x @ x)
    (event,) = named(profile, "matmul")
    (row,) = (row.split() for row in profile.table("kernel").splitlines() if "matmul" in row)
    wanted = [work / event.own_seconds / 1e9 for work in (2 * 200**3, 3 * x.nbytes)]
    assert [float(cell) for cell in row[3:5]] == pytest.approx(wanted, abs=0.051)


def test_an_expert_product_counts_only_the_experts_that_it_reads():
    x, experts, ids = mx.ones((3, 1, 8)) + 1, mx.ones((100, 8, 4)) + 1, mx.array([5, 9, 5])
    mx.eval(x, experts)
    with mx.profile() as profile:
        mx.eval(mx.gather_mm(x, experts, rhs_indices=ids))
    (event,) = named(profile, "gather_mm")
    assert (event.flops, event.bytes) == (2 * 3 * 8 * 4, 4 * (24 + 2 * 32 + 12) + 8 * 3)


def test_only_what_runs_inside_the_block_is_recorded():
    x = mx.exp(mx.arange(3.0))
    with mx.profile() as profile:
        y = mx.sin(x)
    mx.eval(y)
    assert profile.events == []
    assert "Arrays are lazy" in str(profile)


def test_the_table_and_the_trace_have_every_kernel(tmp_path):
    with mx.profile() as profile:
        mx.eval(mx.scan(lambda carry, row: (carry @ row, None), mx.eye(4), mx.ones((3, 4, 4)))[0])
    (row,) = (row.split() for row in profile.table("kernel").splitlines() if "matmul" in row)
    assert row[2] == "3"
    assert len(profile.table(limit=1).splitlines()) == 4

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [(each["name"], each["ts"], each["ts"] + each["dur"]) for each in events[1:]]
    assert [name for name, *_ in spans] == [event.name for event in profile.events]
    ((_, start, end),) = (span for span in spans if span[0] == "scan")
    assert [start <= first <= last <= end for name, first, last in spans if name == "matmul"] == [
        True
    ] * 3


def test_bad_uses_are_named(tmp_path):
    with mx.profile() as profile, pytest.raises(ValueError, match="recording already"):
        profile.__enter__()
    with pytest.raises(ValueError, match="'line', 'operands' or 'kernel'"):
        profile.table("size")
    with pytest.raises((OSError, RuntimeError), match="absent"):
        profile.save_trace(tmp_path / "absent" / "trace.json")
