import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from telquel import _core
from telquel._loading import deliver

FinishReason = Literal["end_of_text", "stop_string", "max_tokens", "context_full", "cancelled"]
_ALL = 2**31


@dataclass(frozen=True)
class Token:
    """One generated token, which prints as its text."""

    id: int
    text: str
    """Whole characters. What is half a character, or might begin a stop string, comes with a later token."""
    reasoning: str
    """In a chat, what the token adds to the reasoning instead."""
    logprob: float | None
    """With the option `logprobs`: the natural logarithm of the model's own probability."""
    top_logprobs: dict[int, float]
    """The same for the likeliest ids, best first."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Completion:
    """A whole reply, which prints as its text."""

    text: str
    finish_reason: FinishReason
    tokens: list[Token] = field(repr=False)
    """With the end-of-text token, if there was one."""
    message: dict[str, Any] = field(repr=False)
    """To append to the messages of a chat; it has the `reasoning_content` and `tool_calls`, if any."""

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]

    def __str__(self) -> str:
        return self.text


def read(reply: _core.Reply, first: int = 0, count: int = _ALL) -> list[Token]:
    try:
        # Python runs its signal handlers between these calls.
        while (tokens := reply.read(first, count)) is None:
            pass
    except BaseException:
        reply.close()  # or a traceback could keep it in every later batch
        raise
    return [Token(*token) for token in tokens]


class Stream:
    """A reply in progress: an iterator of `Token`. Closing or dropping it cancels the reply.

    Streams that are open together are computed in one batch, and each gives what it would give alone.
    """

    def __init__(self, reply: _core.Reply, reports: _core.Reports) -> None:
        self._reply = reply
        self._reports = reports
        self._position = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Token:
        for token in read(self._reply, self._position, 1):
            self._position += 1
            return token
        deliver(self._reports)
        raise StopIteration

    def result(self) -> Completion:
        """Computes the rest, and gives the whole reply. After `close`, that is as much as there was."""
        tokens = read(self._reply)
        deliver(self._reports)
        reason, message_json = self._reply.ending()
        text = "".join(token.text for token in tokens)
        message = json.loads(message_json) or {"role": "assistant", "content": text}
        return Completion(message["content"], reason, tokens, message)

    def close(self) -> None:
        """Cancels the reply, if it has not ended. Any thread may call it."""
        self._reply.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
