"""The prefix cache under a sliding window, and the server's benchmark."""

import tekken_files
from bench import servers
from bench import serving as benchmark
from bench.checkpoints import write_checkpoint
from bench.vocabulary import write_tokenizer
from reference.cases import LLAMA, MISTRAL
from serving import CHAT, serve


def test_a_second_conversation_resumes_at_the_end_of_a_shared_system_prompt(binary, tmp_path):
    tekken_files.write_model(tmp_path, 4096, MISTRAL | {"sliding_window": 40})

    def asking(word, **more):
        messages = [{"role": "system", "content": "1" * 800}, tekken_files.user(word * 700)]
        return {"messages": messages, "max_tokens": 5, "seed": 1, "temperature": 1, "logprobs": True} | more

    with serve(binary, tmp_path, tmp_path) as server:
        server.json(CHAT, asking("2"))
        warm, cold = (server.json(CHAT, asking("3", cache_prompt=cached)) for cached in (True, False))
    # Each digit is a token, and so are <s>, [SYSTEM_PROMPT], [/SYSTEM_PROMPT] and [INST].
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] == 804
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm["choices"] == cold["choices"]


def test_the_benchmark_sends_distinct_prompts_and_then_a_second_turn(binary, tmp_path, monkeypatch):
    cached, complete = [], servers.Client.complete

    def recording(client, prompt, tokens):
        cached.append((len(prompt), tokens, count := complete(client, prompt, tokens)))
        return count

    monkeypatch.setattr(servers.Client, "complete", recording)
    model = write_checkpoint(LLAMA | {"max_position_embeddings": 8192}, tmp_path / "model")
    tokenizer = write_tokenizer(LLAMA["vocab_size"], tmp_path / "tokenizer.json")
    server = servers.telquel(binary, model, tokenizer, 1, "auto")
    benchmark.throughput(server, LLAMA["vocab_size"], clients=3, requests=2)
    benchmark.two_turns(server, LLAMA["vocab_size"])
    warm_up = (64, 8, 0)
    assert cached == [warm_up, *[(512, 128, 0)] * 6, warm_up, (4000, 1, 0), (4064, 1, 4000)]
