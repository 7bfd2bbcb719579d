"""Tokenizes records into examples that fit a sequence length, marking the tokens to learn."""

import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from plait.lm.data import first_release
from plait.lm.data.records import Completion, Conversation, DataWarnings, Progress, Record, Text
from plait.lm.errors import InputError
from plait.lm.text.assistant_masks import ChatInput, MaskedText, render_answers
from plait.lm.text.chat import ChatError, Message
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.text.vocabulary import check_unicode

EMPTY = "skipped, with nothing to learn"
CUT = "cut short to fit --sequence-length"
TOO_LONG = "skipped, because the prompt alone fills --sequence-length"
_RENDERED = "the prompt has special tokens, as if a chat template had made it; if so, use --raw"
# Records are rendered and tokenized this many at a time.
_CHUNK = 256


@dataclass(frozen=True, slots=True)
class Example:
    """`tokens` are ids. `learned` has a 1 for each whose prediction counts in the loss, or a 0."""

    tokens: Sequence[int]
    learned: bytes

    @property
    def length(self) -> int:
        """The number of inputs: the last token is only ever a target."""
        return len(self.tokens) - 1

    @property
    def target_count(self) -> int:
        """The number of tokens that are learned, which the first never is."""
        return self.learned.count(1, 1)

    def window(self, start: int, length: int) -> "Example":
        """:meta private:"""
        end = start + length + 1
        return Example(self.tokens[start:end], self.learned[start:end])


@dataclass
class Dataset:
    """Examples, the place of each one's record, and warnings about records cut or skipped."""

    examples: list[Example] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    warnings: DataWarnings = field(default_factory=DataWarnings)

    def add(self, record: Record, wholes: Iterable[Example], length: int) -> None:
        """Splits a long text into windows of `length` inputs, and cuts another record short."""
        wholes = [whole for whole in wholes if whole.target_count]
        if isinstance(record, Text):
            kept = [one.window(at, length) for one in wholes for at in range(0, one.length, length)]
        else:
            kept = [cut for whole in wholes if (cut := whole.window(0, length)).target_count]
        if not kept:
            self.warnings.add(record.place, TOO_LONG if wholes else EMPTY)
        elif sum(one.target_count for one in kept) < sum(one.target_count for one in wholes):
            self.warnings.add(record.place, CUT)
        self.examples += kept
        self.places += [record.place] * len(kept)


def make_dataset(
    records: Sequence[Record],
    tokenizer: Tokenizer,
    length: int,
    *,
    raw: bool = False,
    today: date | None = None,
    progress: Progress | None = None,
    as_first_release: bool = False,
) -> Dataset:
    """A prompt and its completion go through the chat template, if there is one, unless `raw`.

    Some templates print the date, and `today` is the one that they get.
    """
    dataset = Dataset()
    encoder = _Encoder(tokenizer, raw, today or date.today(), dataset.warnings, as_first_release)
    for start in range(0, len(records), _CHUNK):
        chunk = records[start : start + _CHUNK]
        for record, wholes in zip(chunk, encoder.encode(chunk), strict=True):
            dataset.add(record, wholes, length)
        if progress:
            progress("Tokenizing", start + len(chunk), len(records))
    if not dataset.examples:
        raise InputError(f"no example is left to use: {'; '.join(dataset.warnings.lines())}")
    return dataset


class _Encoder:
    """Gives the examples of records at their full length."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        raw: bool,
        today: date,
        warnings: DataWarnings,
        is_first_release: bool,
    ) -> None:
        # A missing or broken tokenizer is no fault of the first record, so find out before it.
        self._around = tokenizer.encode("")
        self._tokenizer, self._vocabulary = tokenizer, tokenizer._vocabulary
        self._as_chat = not raw and tokenizer.chat_template is not None
        self._today, self._warnings, self._is_first_release = today, warnings, is_first_release
        ends = (tokenizer.decode([token]) for token in tokenizer.eos_token_ids)
        self._end_tokens = tuple(filter(str.strip, ends))

    def encode(self, records: Sequence[Record]) -> list[list[Example]]:
        plain: list[tuple[int, MaskedText]] = []
        chats: dict[int, Conversation] = {}
        for number, record in enumerate(records):
            if _is_empty(record):
                continue
            if isinstance(record, Conversation):
                chats[number] = record
            elif isinstance(record, Completion) and self._as_chat:
                chats[number] = record.as_conversation()
            else:
                plain.append((number, self._plain_text(record)))
        examples: list[list[Example]] = [[] for _ in records]
        for masked_texts, is_plain in (plain, True), (list(self._render(chats)), False):
            texts = [
                check_unicode(one.text, f"{records[n].place}: the text") for n, one in masked_texts
            ]
            encodings = self._vocabulary.encode_all(texts, is_plain)
            for (number, masked_text), encoding in zip(masked_texts, encodings, strict=True):
                tokens, learned = _mark(masked_text, encoding)
                if is_plain:
                    self._fix_bos_and_eos(tokens, learned)
                examples[number].append(Example(tokens, bytes(learned)))
        return examples

    def _plain_text(self, record: Text | Completion) -> MaskedText:
        if isinstance(record, Text):
            prompt, text = "", record.text
        else:
            prompt, text = record.plain_prompt, record.plain_prompt + record.completion
            for name in record.variables or ():
                self._warnings.add(record.place, f'"{name}" is not used without a chat template')
        if not self._is_first_release and text.rstrip().endswith(self._end_tokens):
            text = text.rstrip()
        return MaskedText(text, [(len(prompt), len(text))])

    def _fix_bos_and_eos(self, tokens: "array[int]", learned: bytearray) -> None:
        """Removes a doubled BOS or EOS token, and ends the text with an EOS that is learned."""
        ends = self._tokenizer.eos_token_ids
        if self._around and not self._is_first_release:
            if list(tokens[:2]) == self._around[:1] * 2:
                del tokens[0], learned[0]
            if self._around[-1] in ends and list(tokens[-2:]) == self._around[-1:] * 2:
                del tokens[-1], learned[-1]
        if tokens and tokens[-1] in ends:
            learned[-1] = True
        elif ends:
            tokens.append(ends[0])
            learned.append(True)

    def _render(self, chats: dict[int, Conversation]) -> Iterator[tuple[int, MaskedText]]:
        records = list(chats.values())
        if not records:
            return
        if self._tokenizer.chat_template is None:
            raise InputError(
                f'{records[0].place}: "messages" need a chat template, and this model has none'
            )
        template = replace(self._tokenizer._template, today=self._today)
        render = first_release.render_answers if self._is_first_release else render_answers
        items = [ChatInput(self._tidied(one), one.variables, one.learned) for one in records]
        try:
            renderings = template.run(partial(render, self._end_tokens), items)
        except ChatError as error:
            raise InputError(f"{records[error.index].place}: {error}") from None
        for (number, record), rendering in zip(chats.items(), renderings, strict=True):
            for omission in dict.fromkeys(rendering.omissions):
                self._warnings.add(record.place, f"the chat template leaves out {omission}")
            yield from ((number, masked_text) for masked_text in rendering.masked_texts)

    def _tidied(self, record: Conversation) -> Sequence[Message]:
        """Strips an EOS token from the end of each answer, since the template adds its own."""
        if self._is_first_release:
            return record.messages
        messages = list(record.messages)
        for index, message in enumerate(messages):
            content = message["content"]
            for token in filter(content.__contains__, self._end_tokens):
                if message["role"] == "assistant" and content.rstrip().endswith(token):
                    messages[index] = {**message, "content": content.rstrip()[: -len(token)]}
                elif message["role"] == "user":
                    self._warnings.add(record.place, _RENDERED)
        return messages


def _is_empty(record: Record) -> bool:
    if isinstance(record, Conversation):
        return not record.learned
    return not (record.text if isinstance(record, Text) else record.completion).strip()


def _mark(
    masked_text: MaskedText, encoding: Iterable[tuple[int, int]]
) -> tuple["array[int]", bytearray]:
    """The ids and their loss mask.

    A token can span the end of a prompt and the start of an answer, so it is learned if its last
    character is.
    """
    ends_learned = bytearray(len(masked_text.text) + 1)
    for start, stop in masked_text.spans:
        ends_learned[start + 1 : stop + 1] = b"\1" * (stop - start)
    # Packed integers take a ninth of the memory of a list of them.
    tokens, learned = array("I"), bytearray()
    for token, end in encoding:
        tokens.append(token)
        learned.append(ends_learned[end])
    return tokens, learned


def fingerprint(examples: list[Example]) -> int:
    """The checksum that docs/reference/formats.md defines."""
    total = 0
    for example in examples:
        count = len(example.tokens)
        tokens = struct.pack(f"<{1 + count}I", count, *example.tokens)
        total = zlib.crc32(tokens + example.learned, total)
    return total
