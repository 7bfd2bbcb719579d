"""Language models: load a published checkpoint, fine-tune it, measure it, run it and export it.

The names here are the public ones. The modules below serve them and the `plait` command.
"""

# This import comes first, to explain a missing dependency before anything trips over it.
from plait.lm import _dependencies, _old_pickles  # noqa: F401
from plait.lm.data.examples import Example
from plait.lm.data.prompts import Prompt, read_prompts
from plait.lm.errors import InputError
from plait.lm.files.exporting import export
from plait.lm.files.loading import load
from plait.lm.generation.batching import generate_batch
from plait.lm.generation.chat import Chat
from plait.lm.generation.export_steps import export_steps
from plait.lm.generation.generate import generate
from plait.lm.models.decoder import Decoder
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.training.adapters import add_lora, save_adapter
from plait.lm.training.callbacks import Callback
from plait.lm.training.evaluation import Evaluation, evaluate, read_examples
from plait.lm.training.previewing import preview
from plait.lm.training.run import Run, TrainingError
from plait.lm.training.train import train

__all__ = [
    "Callback",
    "Chat",
    "Decoder",
    "Evaluation",
    "Example",
    "InputError",
    "Prompt",
    "Run",
    "Tokenizer",
    "TrainingError",
    "add_lora",
    "evaluate",
    "export",
    "export_steps",
    "generate",
    "generate_batch",
    "load",
    "preview",
    "read_examples",
    "read_prompts",
    "save_adapter",
    "train",
]
