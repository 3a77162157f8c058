"""Whole sessions of an agent on a model with recurrent state, which can resume only from a snapshot.

The replies are scripted, but their log-probabilities are the model's own.
"""

import itertools
import random

import pytest

import qwen_files
from conversations import message, result, tools
from schemas import record, string
from serving import CHAT, serve

WORDS = [
    f" {first}{second}" for first in ("read", "list", "find", "test") for second in ("er", "ing", "s", "ed")
]
TOOLS = tools({"name": "bash", "description": "Runs a command.", "parameters": record(command=string())})
PAGE = 64
OPENING = 2  # the tokens of "<think>\n", which end each prompt
CONTEXT = 1 << 16
FEWEST_STATES = ("--context", CONTEXT, "--cache-memory", 1)  # which is raised to the least that will do


class Agent:
    """A client that sends its whole history with each request. One of its turns has 25 calls."""

    def __init__(self, server, seed, turns=20, keeps_old_reasoning=True):
        self.server, self.random = server, random.Random(seed)
        self.calls_by_turn = [25 if turn == 2 else self.random.randint(2, 3) for turn in range(turns)]
        self.keeps_old_reasoning = keeps_old_reasoning
        self.history = [message("system", self.text(400))]
        self.exchanges = []  # each request, its script and its response, in a list for each turn

    def text(self, words):
        return "".join(self.random.choices(WORDS, k=words)).strip()

    def ask(self, answer):
        script = {"reply": f"{self.text(self.random.randint(10, 50))}\n</think>\n\n{answer}<|im_end|>"}
        request = {"messages": list(self.history), "tools": TOOLS, "logprobs": True, "top_logprobs": 2}
        self.server.script(script)
        response = self.server.json(CHAT, request)
        self.exchanges[-1].append((request, script, response))
        self.history.append(response["choices"][0]["message"])
        assert self.history[-1]["reasoning_content"]
        return self.history[-1]

    def steps(self):
        """Yields after each request. Some results are longer than a batch."""
        for calls in self.calls_by_turn:
            if not self.keeps_old_reasoning:
                self.history = [turn | {"reasoning_content": ""} for turn in self.history]
            self.history.append(message("user", self.text(self.random.randint(5, 90))))
            self.exchanges.append([])
            for _ in range(calls):
                [call] = self.ask(qwen_files.call_text("bash", command=self.text(3)))["tool_calls"]
                length = 700 if self.random.random() < 0.06 else self.random.randint(5, 100)
                self.history.append(result(call["id"], "bash", self.text(length)))
                yield True
            self.ask(self.text(15))
            yield True

    def excess_within_turns(self):
        """The tokens that each request computed beyond its new ones and the last reply."""
        pairs = (pair for turn in self.exchanges for pair in itertools.pairwise(turn))
        return [prompt_tokens(before) - cached_tokens(after) for before, after in pairs]

    def excess_between_turns(self, since=0):
        """Likewise for each new turn, beyond what follows request number `since` of the previous one."""
        pairs = itertools.pairwise(self.exchanges)
        return [prompt_tokens(before[since]) - cached_tokens(after[0]) for before, after in pairs]

    def check_reuse(self):
        assert max(self.excess_within_turns()) <= PAGE
        assert max(self.excess_between_turns()) < PAGE + OPENING

    def check_replies_without_the_cache(self):
        """For the end of the long turn, and for the turn after it."""
        for request, script, warm in (self.exchanges[2][-1], self.exchanges[3][0]):
            self.server.script(script)
            cold = self.server.json(CHAT, request | {"cache_prompt": False})
            assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
            assert cold["choices"][0]["logprobs"] == warm["choices"][0]["logprobs"]
            assert len({entry["logprob"] for entry in cold["choices"][0]["logprobs"]["content"]}) > 10


def prompt_tokens(exchange):
    return exchange[2]["usage"]["prompt_tokens"]


def cached_tokens(exchange):
    return exchange[2]["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3_5")
    qwen_files.write_model(folder, "qwen3_5_think", "".join(WORDS) * 9)
    return folder


@pytest.mark.parametrize(
    "options", [(), (*FEWEST_STATES, "--speculate", 8)], ids=["by default", "eight states and drafts"]
)
def test_a_request_computes_only_what_has_changed(binary, model, tmp_path, options):
    with serve(binary, model, tmp_path, *options, scripted=True) as server:
        agent = Agent(server, seed=0)
        list(agent.steps())
        agent.check_reuse()
        agent.check_replies_without_the_cache()
    # The template has dropped the long turn's reasoning, so the next prompt is shorter than its last.
    assert prompt_tokens(agent.exchanges[3][0]) < prompt_tokens(agent.exchanges[2][-1])


def test_two_sessions_share_eight_states(binary, model, tmp_path):
    """They take turns at random, and one often waits for many requests of the other."""
    with serve(binary, model, tmp_path, *FEWEST_STATES, scripted=True) as server:
        assert server.metrics()["pages_free"] == CONTEXT // PAGE + 8
        agents = [Agent(server, seed, turns=10) for seed in (1, 2)]
        chance = random.Random(0)
        running = [agent.steps() for agent in agents]
        while running:
            steps, count = running.pop(0), chance.choice([1, 1, 1, 2, 12])
            if len(list(itertools.islice(steps, count))) == count:
                running.append(steps)
        for agent in agents:
            agent.check_reuse()
            agent.check_replies_without_the_cache()


@pytest.mark.parametrize("client_keeps", [True, False])
def test_a_template_that_keeps_old_reasoning(binary, model, tmp_path, client_keeps):
    """Qwen3.8's does. Each prompt then extends the last, unless the client drops that reasoning itself."""
    options = ("--chat-template", qwen_files.REAL_TEMPLATES / "qwen3_8.jinja", *FEWEST_STATES)
    with serve(binary, model, tmp_path, *options, scripted=True) as server:
        agent = Agent(server, seed=3, turns=5, keeps_old_reasoning=client_keeps)
        list(agent.steps())
    agent.check_reuse()
    assert (max(agent.excess_between_turns(since=-1)) <= PAGE) == client_keeps
