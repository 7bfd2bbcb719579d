"""Reads the prompts of a data file, and encodes them as training would show them to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from plait.lm.data.formats import Columns, RecordParser
from plait.lm.data.reading import read_records
from plait.lm.data.records import Completion, DataWarnings, Record, Text
from plait.lm.data.sources import Sources, find_files
from plait.lm.errors import InputError
from plait.lm.text.assistant_masks import ChatInput, render_prompt
from plait.lm.text.chat import Message, Variables
from plait.lm.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    """`content` is a question, or the messages that lead up to the answer `reference`.

    `place` is its file and line, and `variables`, such as `tools`, go to the chat template.
    """

    place: str
    content: str | Sequence[Message]
    variables: Variables = field(default_factory=dict)
    reference: str | None = None


def read_prompts(sources: Sources, columns: Columns = None) -> list[Prompt]:
    """The prompts of data in any form that `train` takes, for `generate_batch`.

    A record's last answer is left out, if it has one. A plain text has a prompt on each line.
    """
    warnings = DataWarnings()
    parser = RecordParser(columns, warnings, needs_answers=False)
    files = find_files(sources, warnings, to_measure=True).main
    records = read_records(files, parser, by_line=True)
    parser.require_columns()
    warnings.log()
    return [_prompt_of(record) for record in records]


def _prompt_of(record: Record) -> Prompt:
    if isinstance(record, Text):
        return Prompt(record.place, record.text)
    if isinstance(record, Completion):
        if not record.system:
            return Prompt(
                record.place, record.prompt, record.variables or {}, record.completion or None
            )
        record = record.as_conversation()
    messages, reference = list(record.messages), None
    while messages and messages[-1]["role"] == "assistant":
        reference = messages.pop()["content"] or None
    if not messages:
        raise InputError(f"{record.place}: there is no message to answer")
    return Prompt(record.place, messages, record.variables, reference)


def encode_prompt(
    tokenizer: Tokenizer,
    content: str | Sequence[Message],
    variables: Variables | None = None,
    *,
    raw: bool,
) -> tuple[list[int], list[int]]:
    """The prompt's ids, and those whose text the answer continues (none for a chat's turn)."""
    messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
    if not raw and tokenizer.chat_template is not None:
        (text,) = tokenizer._template.run(render_prompt, [ChatInput(messages, variables or {})])
        return tokenizer.encode(text, add_special_tokens=False), []
    if [message["role"] for message in messages] not in (["user"], ["system", "user"]):
        raise InputError("a conversation needs a chat template")
    tokens = tokenizer.encode("\n\n".join(message["content"] for message in messages))
    # The text may begin with the start token that the tokenizer adds.
    if tokens[1:] and tokens[:2] == tokenizer.encode("")[:1] * 2:
        del tokens[0]
    return tokens, tokens
