"""The three kinds of record that data files hold. Each has a `place`: its file and line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from plait.lm.messages import warn
from plait.lm.text.chat import Message, Variables

# A callback that takes the task's name, the items done, and their total if that is known.
Progress = Callable[[str, int, int | None], object]


@dataclass(frozen=True, slots=True)
class Text:
    """A document, all of which is learned."""

    place: str
    text: str


@dataclass(frozen=True, slots=True)
class Completion:
    """A prompt that is only read, and a completion that is learned."""

    place: str
    prompt: str
    completion: str
    system: str = ""
    variables: Variables | None = None

    @property
    def plain_prompt(self) -> str:
        """For a model with no chat template."""
        return f"{self.system}\n\n{self.prompt}" if self.system else self.prompt

    def as_conversation(self) -> "Conversation":
        turns = [("system", self.system)] if self.system else []
        turns += [("user", self.prompt), ("assistant", self.completion)]
        messages = [{"role": role, "content": content} for role, content in turns]
        return Conversation(self.place, messages, [len(turns) - 1], self.variables or {})


@dataclass(frozen=True, slots=True)
class Conversation:
    """`learned` has the indices of the answers to learn. `variables` go to the chat template."""

    place: str
    messages: Sequence[Message]
    learned: Sequence[int]
    variables: Variables = field(default_factory=dict)


Record = Text | Completion | Conversation


class DataWarnings:
    """Counts the warnings about records, and keeps the place where each first came up."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self.counts: dict[str, int] = {}

    def add(self, place: str, what: str) -> None:
        self._places.setdefault(what, place)
        self.counts[what] = self.counts.get(what, 0) + 1

    def lines(self) -> list[str]:
        return [
            f"{self._places[what]}{f' (and {count - 1:,} more)' * (count > 1)}: {what}"
            for what, count in self.counts.items()
        ]

    def log(self) -> None:
        for line in self.lines():
            warn(line)
