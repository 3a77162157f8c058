import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from telquel import _core
from telquel._convert import to_ids, to_json, to_utf8
from telquel._errors import InvalidArgumentError, StorageError
from telquel._loading import Progress, file_versions, load, show_on_terminal
from telquel._options import GenerateOptions, ModelOptions, Path, to_options
from telquel._stream import Completion, Stream, read

Prompt = str | Iterable[SupportsIndex]
Messages = str | Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None
ToolChoice = str | Mapping[str, Any]
Variables = Mapping[str, Any] | None


def _conversation(messages: Messages, tools: Tools, variables: Variables, **more: object) -> bytes:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    request = {"messages": messages, "tools": tools, "chat_template_kwargs": variables, **more}
    return to_json(request, "the conversation")


def _arrays(reply: _core.Reply) -> dict[str, NDArray[np.float32]]:
    read(reply)
    return reply.take_arrays()


class Tokenizer:
    """A model's tokenizer and chat format. Without a tokenizer, each method raises `NotFoundError`."""

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    def encode(self, text: str, *, add_special: bool = True, parse_special: bool | None = None) -> list[int]:
        """`add_special` adds what the model expects around a text, such as its BOS token.

        `parse_special` says whether the spelling of a control token becomes that token. By default the answer
        is that of the tokenizer's own library.
        """
        parses = None if parse_special is None else bool(parse_special)
        return self._core.encode(to_utf8(text, "the text"), bool(add_special), parses)

    def encode_chat(
        self, messages: Messages, *, tools: Tools = None, variables: Variables = None
    ) -> list[int]:
        """The prompt that `Model.chat` would read. Markers that are spelt inside a message stay text."""
        return self._core.encode_chat(_conversation(messages, tools, variables))

    def decode(self, ids: Iterable[SupportsIndex], *, keep_special: bool = False) -> str:
        """Invalid bytes become U+FFFD."""
        return self._core.decode(to_ids(ids), bool(keep_special))

    def token_bytes(self, id: SupportsIndex) -> bytes:
        """What one token adds to a text, which may be part of a character."""
        return self._core.token_bytes(to_ids([id])[0])


class Model:
    """A loaded checkpoint. Any number of threads may use it at once, and their work is batched.

    A prompt is a text, or token ids.
    """

    tokenizer: Tokenizer
    context: int
    """The most tokens in a prompt and its reply together."""
    vocabulary: int
    layers: int

    def __init__(
        self, name_or_path: Path, *, progress: Progress = show_on_terminal, **options: Unpack[ModelOptions]
    ) -> None:
        """Opens a folder, a weights file, or a hub name such as "openai-community/gpt2".

        During a download, `progress` is called with a file's name, its bytes so far and its size.
        """
        name = os.fsencode(name_or_path)
        if b"\0" in name:
            raise InvalidArgumentError(f"{name_or_path!r} holds a zero byte")
        chosen = to_options(options)
        chosen.check_for_model()  # before any download
        reports = _core.Reports()
        path = load(lambda: _core.locate(name, chosen, reports), reports, progress)
        self._path = os.fsencode(pathlib.Path(os.fsdecode(path)).absolute())
        self._versions = file_versions(self._path)
        self._core = load(lambda: _core.open_model(path, chosen, reports, []), reports, progress)
        self._reports = reports
        self._name = os.fsdecode(name)
        self.tokenizer = Tokenizer(self._core)
        self.context, self.vocabulary, self.layers = self._core.sizes()

        unneeded = dict.fromkeys(("draft_model", "tokenizer", "cache_bytes", "cache_dir"))
        self._tap_options = to_options({**options, **unneeded, "speculate": False, "parallel": 1})
        self._tapped: tuple[tuple[str, ...], _core.Model] | None = None

    def __repr__(self) -> str:
        return f"telquel.Model({self._name!r})"

    def generate(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Completion:
        """Continues the prompt as it is, without a chat format."""
        return self.stream(prompt, **options).result()

    def stream(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Stream:
        """The same, a token at a time."""
        return Stream(self._core.generate(self._ids(prompt), to_options(options)), self._reports)

    @overload
    def chat(
        self,
        messages: Messages,
        *,
        tools: Tools = None,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        variables: Variables = None,
        stream: Literal[False] = False,
        **options: Unpack[GenerateOptions],
    ) -> Completion: ...
    @overload
    def chat(
        self,
        messages: Messages,
        *,
        tools: Tools = None,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        variables: Variables = None,
        stream: Literal[True],
        **options: Unpack[GenerateOptions],
    ) -> Stream: ...
    def chat(
        self,
        messages: Messages,
        *,
        tools: Tools = None,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        variables: Variables = None,
        stream: bool = False,
        **options: Unpack[GenerateOptions],
    ) -> Completion | Stream:
        """Answers a conversation in OpenAI's style, or one user's message, in the model's chat format.

        `tool_choice` is "auto", "none", "required" or a tool's name. `variables` are for the format, as in
        {"enable_thinking": False}. A last message that is the assistant's is continued.
        """
        request = _conversation(
            messages, tools, variables, tool_choice=tool_choice, parallel_tool_calls=parallel_tool_calls
        )
        tokens = Stream(self._core.chat(request, to_options(options)), self._reports)
        return tokens if stream else tokens.result()

    def logits(self, prompt: Prompt) -> NDArray[np.float32]:
        """[tokens, vocabulary]: row i scores the token after the prompt's token i."""
        return _arrays(self._core.logits(self._ids(prompt)))["logits"]

    def score(self, prompt: Prompt, continuation: Prompt | None = None) -> NDArray[np.float32]:
        """The natural log-probability of each token of the continuation, or else of the prompt but its first.

        Two texts are tokenised as one, and a token that spans the join counts as the continuation's.
        """
        ids = self._ids(prompt)
        given = 1
        if isinstance(continuation, str) and isinstance(prompt, str):
            alone, ids = ids, self._ids(prompt + continuation)
            given = next((i for i, token in enumerate(alone) if ids[i : i + 1] != [token]), len(alone))
        elif continuation is not None:
            given = len(ids)
            ids += self._ids(continuation, add_special=False)
        if given == 0:
            raise InvalidArgumentError("the prompt must have a whole token before the continuation")
        return _arrays(self._core.score(ids))["logprobs"][given - 1 :, 0]

    def taps(self, prompt: Prompt, names: str | Sequence[str] = "*") -> dict[str, NDArray[np.float32]]:
        """Activations by name, each [tokens, width], in the order of their computation.

        In `names`, * stands for any text and # for a number: "model.layers.#" is each layer's output.
        """
        ids = self._ids(prompt)
        patterns = (names,) if isinstance(names, str) else tuple(names)
        if not patterns:
            return {}
        # Taps are compiled into a program, and would slow the one that generates.
        tapped = self._tapped
        if tapped is None or tapped[0] != patterns:
            tapped = self._tapped = None
            tapped = self._tapped = patterns, self._open_with_taps(patterns)
        return _arrays(tapped[1].taps(ids))

    def _open_with_taps(self, patterns: Sequence[str]) -> _core.Model:
        names = [to_utf8(pattern, "a tap's name").decode() for pattern in patterns]
        unheard = _core.Reports()  # the log would only repeat itself
        tapped = load(
            lambda: _core.open_model(self._path, self._tap_options, unheard, names),
            _core.Reports(),
            show_on_terminal,
        )
        now = file_versions(self._path)
        for file, version in self._versions.items():
            if now.get(file) != version:
                raise StorageError(f"{file} has changed since the model was opened; open it again for taps")
        return tapped

    def _ids(self, prompt: Prompt, add_special: bool = True) -> list[int]:
        return (
            self.tokenizer.encode(prompt, add_special=add_special)
            if isinstance(prompt, str)
            else to_ids(prompt)
        )
