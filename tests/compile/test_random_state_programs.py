"""Random programs that hold, read and change Python state give the same, compiled or plain.

Run as a script, with a first and a last seed, it tries more of them.
"""

import sys
import warnings

import pytest
from state_programs import PRELUDE, program

import plait.core as mx

CHUNK = 50


def run(source, transform):
    scope = {"__name__": "program"}
    exec(PRELUDE + source, scope)
    return scope["main"](transform)


def reuses_a_plan(seed):
    """Compares the two, and tells whether any call ran without Python."""
    source = program(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mx.CompileWarning)
        seen, function = run(source, mx.compile)
    assert seen == run(source, lambda function: function)[0], f"seed {seed}:\n{source}"
    explanation = mx.explain(function)
    return not explanation.fallbacks and explanation.traces < source.count("function(")


@pytest.mark.parametrize("first", range(0, 400, CHUNK))
def test_compiled_program_sees_what_the_plain_one_does(first):
    # Running everything uncompiled would be right too, and prove nothing.
    assert sum(map(reuses_a_plan, range(first, first + CHUNK))) >= CHUNK // 5


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]) + 1)
    print(f"All {len(seeds)} agree, and {sum(map(reuses_a_plan, seeds))} used a plan again.")
