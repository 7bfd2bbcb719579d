"""`plait bench` on Granite at each width, beside Transformers and llama.cpp."""

import json
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.report import Comparison, print_table
from benchmarks.timing import SLOW_SECONDS, apart, best_of, seconds_taken

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
# Each width of the weights, with its `--quantize` and llama.cpp's formats of that width.
WIDTHS = {"bfloat16": (None, ["bf16"]), "8-bit": (8, ["q8_0"]), "4-bit": (4, ["q4_0", "q4_k_m"])}
LLAMA_FILES = [f"{name}.gguf" for _, formats in WIDTHS.values() for name in formats]
_TRANSFORMERS = {f"Transformers {dtype}": dtype for dtype in ("float32", "bfloat16")}
_COLUMNS = ("prefill", "decode", "train", "peak_rss_gib")

Figures = dict[str, float]


def _best_rate(tokens: int, call: Callable[[], object]) -> float:
    times = [seconds_taken(call)]
    if times[0] <= SLOW_SECONDS:
        times += [seconds_taken(call) for _ in range(2)]
    return tokens / min(times)


def on_transformers(dtype: str) -> Figures:
    """The same work as `plait bench` does."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MODEL)(topics["assignment"], return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
    with torch.inference_mode():
        prefill = _best_rate(512, lambda: model(ids[:, :512], logits_to_keep=1))
        decode = _best_rate(
            32, lambda: model.generate(ids[:, :1], max_new_tokens=32, min_new_tokens=32)
        )
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
    adapted = get_peft_model(model, LoraConfig(r=8, target_modules=targets))
    optimizer = torch.optim.AdamW([p for p in adapted.parameters() if p.requires_grad], 1e-4)

    def step() -> None:
        adapted(ids[:, :256], labels=ids[:, :256]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    train = _best_rate(256, step)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
    return {"prefill": prefill, "decode": decode, "train": train, "peak_rss_gib": peak}


def _on_plait(bits: int | None) -> Figures:
    command = [sys.executable, "-m", "plait", "bench", "--model", MODEL, "--json"]
    figures: Figures = json.loads(
        subprocess.check_output(command + (["--quantize", str(bits)] if bits else []))
    )
    return figures


def _on_llama(folder: Path, file: str) -> Figures:
    """On as many threads as Plait has: too many for a container's share would slow it badly."""
    import plait.core as mx

    options = ["-m", str(folder / file), "-p", "512", "-n", "32", "-r", "3", "-o", "json"]
    options += ["-t", str(mx.cpu_info()["threads"])]
    rows = json.loads(subprocess.check_output([str(folder / "llama-bench"), *options]))
    return {"prefill": max(rows[0]["samples_ts"]), "decode": max(rows[1]["samples_ts"])}


def batch_speed_up() -> float:
    """Of 16 short prompts at once, over one after another."""
    from plait import lm

    model, tokenizer = lm.load(MODEL)
    prompts = [f"Explain Python's {topic} at length." for topic in sorted(topics)[:16]]
    together = seconds_taken(lambda: list(lm.generate_batch(model, tokenizer, prompts)))
    in_turn = (piece for prompt in prompts for piece in lm.generate(model, tokenizer, prompt))
    return seconds_taken(lambda: list(in_turn)) / together


def _one_round(llama: Path | None) -> dict[str, Figures]:
    measured = {name: apart(on_transformers, dtype) for name, dtype in _TRANSFORMERS.items()}
    for width, (bits, formats) in WIDTHS.items():
        if llama:
            for name in formats:
                measured[f"llama.cpp {name.upper()}"] = _on_llama(llama, f"{name}.gguf")
        measured[f"Plait {width}"] = _on_plait(bits)
    return measured


def run(llama: Path | None, rounds: int) -> list[Comparison]:
    """Transformers, in the better of its dtypes, is a peer at every width; llama.cpp at its own."""
    turns = [_one_round(llama) for _ in range(rounds)]
    measured = {name: best_of(turn[name] for turn in turns) for name in turns[0]}
    comparisons = []
    for width, (bits, formats) in WIDTHS.items():
        peers = measured.keys() & {
            *_TRANSFORMERS,
            *(f"llama.cpp {name.upper()}" for name in formats),
        }
        ours = measured[f"Plait {width}"]
        for work in ("prefill", "decode") if bits else ("train", "prefill", "decode"):
            rate, peer = max((measured[name].get(work, 0), name) for name in peers)
            comparisons.append(Comparison(f"Granite {work}, {width}", peer, ours[work] / rate))
    print_table(
        ["Tokens/s", "Prefill", "Decode", "LoRA step", "Peak GiB"],
        [
            [name, *(figures.get(column) for column in _COLUMNS)]
            for name, figures in sorted(measured.items(), key=lambda item: item[0].split()[0])
        ],
    )
    print_table(
        ["Work", "Best peer", "Speed-up"], [[each.name, each.peer, each] for each in comparisons]
    )
    print(f"\n16 prompts run {apart(batch_speed_up):.1f} times as fast in a batch.")
    return comparisons
