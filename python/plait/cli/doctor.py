"""`plait doctor`: describes the machine, and checks each of the GPU's kernels against the CPU."""

import argparse
import json
import os
import platform
from collections.abc import Callable
from typing import Any

import plait.core as mx
from plait import _auto_device
from plait.cli.flags import version
from plait.cli.kernel_checks import CHECKS, find_fault
from plait.cli.kernel_timings import WORKLOADS, time_workload

Show = Callable[[str, object], None]


def run(options: argparse.Namespace) -> None:
    """Without `--json` each finding is shown at once, so that a crash leaves the earlier ones."""
    show: Show = (lambda subject, finding: None) if options.json else _show
    machine = _describe_machine()
    for subject, finding in machine.items():
        show(subject, finding)
    kernels: dict[str, dict[str, Any]] = {}
    fault = None
    if mx.metal.is_available():
        fault = _check_kernels(kernels, show)
        _auto_device.remember(fault)
        for name, findings in {} if options.no_timing else kernels.items():
            if name in WORKLOADS and not findings["fault"]:
                findings |= time_workload(name)
                show(name, _describe_times(findings))
    if options.json:
        print(json.dumps(machine | {"kernels": kernels, "fault": fault}, indent=2))
    if fault:
        raise ValueError(f"{fault}; use the CPU")
    _require_usable_default()


def _show(subject: str, finding: object) -> None:
    print(f"{subject:22}{finding}", flush=True)


def _describe_machine() -> dict[str, object]:
    cpu = mx.cpu_info()
    try:
        with mx.stream(mx.gpu):
            gpu = mx.metal.device_info()["device_name"]
    except ValueError as absence:
        gpu = f"none: {str(absence).rpartition(', but ')[2]}"
    return {
        "plait": version(),
        "python": f"{platform.python_version()} on {platform.platform()}",
        "instruction set": f"{cpu['instruction_set']} (of {', '.join(cpu['instruction_sets'])})",
        "threads": cpu["threads"],
        "default device": os.environ.get("PLAIT_DEVICE") or "auto",
        "gpu": gpu,
    }


def _require_usable_default() -> None:
    name = os.environ.get("PLAIT_DEVICE") or "cpu"
    if name not in ("cpu", "auto") and not (name == "gpu" and mx.metal.is_available()):
        raise ValueError(f"PLAIT_DEVICE is {name!r}, but this machine has no such device")


def _check_kernels(kernels: dict[str, dict[str, Any]], show: Show) -> str | None:
    """Records each check's result in `kernels`. Returns why the GPU fails, or None if it passes."""
    before = mx.metal.activity()["kernels"]
    for check in CHECKS:
        fault = find_fault(check)
        kernels[check.name] = {"fault": fault}
        show(check.name, f"FAILED: {fault}" if fault else "ok")
    if failed := [name for name, findings in kernels.items() if findings["fault"]]:
        return f"the GPU failed these checks: {', '.join(failed)}"
    after = mx.metal.activity()["kernels"]
    if unchecked := [kind for kind, runs in after.items() if runs == before[kind]]:
        return f"no check ran these kernels on the GPU: {', '.join(unchecked)}"
    show("verdict", f"All {len(after)} kinds of kernel agree with the CPU.")
    return None


def _describe_times(findings: dict[str, Any]) -> str:
    times = ", ".join(f"{name} {ms:.3g} ms" for name, ms in findings["milliseconds"].items())
    return f"{times} ({findings['work']})"
