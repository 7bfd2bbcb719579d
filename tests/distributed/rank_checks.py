"""The program of every rank: `rank_checks.py FOLDER` runs each check, and notes those that pass."""

import sys
from pathlib import Path

import collective_checks
import gradient_checks
import layer_checks
import order_checks
import transform_checks

import plait.core as mx

CHECKS = {
    name: getattr(module, name)
    for module in (collective_checks, order_checks, transform_checks, gradient_checks, layer_checks)
    for name in vars(module)
    if name.startswith("check_")
}

if __name__ == "__main__":
    world = mx.distributed.init(strict=True)
    for name, check in CHECKS.items():
        mx.random.seed(0)
        check(world.rank(), world.size())
        Path(sys.argv[1], f"{name}.{world.rank()}").touch()
    order_checks.end_with_a_collective_that_only_one_rank_evaluates(world.rank(), world.size())
