"""The text that ships with Python, and a small Mixtral to train from scratch with no download."""

import importlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from plait.lm.data.records import Completion, Record, Text
from plait.lm.errors import InputError
from plait.lm.files.checkpoint import Checkpoint
from plait.lm.models.decoder import Decoder
from plait.lm.models.families import read_config
from plait.lm.storage.json_files import write_json
from plait.lm.storage.settings import Settings
from plait.lm.text.tokenizer import Tokenizer

BUILT_IN_PROMPT = "When the"
_END_OF_TEXT = "<|end|>"
_VOCABULARY_SIZE = 1024
# The tokenizer's trainer takes many bytes of memory for each character of the text that it is on.
_PIECE_LENGTH = 2**18
_SENTENCES = re.compile(r"(?!\w+ in version)[A-Z](?!.*(\*\*\*|---|>>>))[^|=]{60,}\.")
_DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)

_ARCHITECTURE = {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "router_aux_loss_coef": 0.02,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def python_topics() -> dict[str, str]:
    """The language reference that `help()` shows, by topic."""
    try:
        return dict(importlib.import_module("pydoc_data.topics").topics)
    except ImportError:
        raise InputError("this Python was installed without pydoc_data.topics") from None


def built_in_text(as_first_release: bool = False) -> list[Record]:
    """The prose of Python's reference and of its library's docstrings.

    A run that Plait 0.1.0 began keeps the text that it had, which is all of the reference.
    """
    sources = {f"pydoc_data.topics[{name!r}]": text for name, text in python_topics().items()}
    if not as_first_release:
        # The reference alone is so short that the model would learn it by heart.
        for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
            if path.stem in sys.stdlib_module_names:
                sources[path.name] = "\n\n".join(_DOCSTRING.findall(path.read_text("utf-8")))
    # Each paragraph is kept only once, or the validation set would be part of the training set.
    seen: set[str] = set()
    records: list[Record] = []
    for place, text in sources.items():
        paragraphs = text.split("\n\n") if as_first_release else _prose(text)
        paragraphs = [part for part in paragraphs if part not in seen]
        seen.update(paragraphs)
        if (fresh := "\n\n".join(paragraphs)).strip():
            records.append(Text(place, fresh))
    return records


def _prose(text: str) -> list[str]:
    """The longer paragraphs of whole sentences, each on one line and without its markup.

    A small model would learn little else than the underlines of headings and the rules of tables.
    """
    lines = (" ".join(part.split()) for part in text.split("\n\n"))
    plain = (re.sub('[*"]', "", line) for line in lines if _SENTENCES.fullmatch(line))
    return list(dict.fromkeys(plain))


def new_checkpoint(records: Iterable[Record], sequence_length: int, folder: Path) -> Checkpoint:
    """A model with random weights, and a tokenizer fitted to `records` and kept in `folder`."""
    vocab_size = _write_tokenizer(_texts(records), folder)
    # With a window as long as its examples, it can write on past the length that it has seen.
    sizes = {"vocab_size": vocab_size, "sliding_window": sequence_length}
    settings = Settings(_ARCHITECTURE | sizes, "the new model")
    model = Decoder(read_config(settings))
    # Embeddings of unit size are not drowned by the untrained layers, so learning starts at once.
    model.embed_tokens.weight *= model.config.hidden_size**0.5
    return Checkpoint(model, Tokenizer(folder), settings)


def opening_words(records: Iterable[Record]) -> str:
    """How the data begins, as a prompt for a model that was trained on it."""
    return " ".join(next(text for text in _texts(records) if text.strip()).split()[:3])[:40]


def _texts(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        if isinstance(record, Text):
            text = record.text
        elif isinstance(record, Completion):
            text = record.prompt + record.completion
        else:
            raise InputError(f'{record.place}: "messages" need a --model that has a chat template')
        # Invalid Unicode is reported later, with its place.
        yield text.encode(errors="ignore").decode()


def _write_tokenizer(texts: Iterable[str], folder: Path) -> int:
    """Fits a byte-level BPE tokenizer, and returns the size of its vocabulary."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY_SIZE,
        special_tokens=[_END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces = [
        text[start : start + _PIECE_LENGTH]
        for text in texts
        for start in range(0, len(text), _PIECE_LENGTH)
    ]
    tokenizer.train_from_iterator(pieces, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": _END_OF_TEXT}
    write_json(folder / "tokenizer_config.json", settings)
    return int(tokenizer.get_vocab_size())
