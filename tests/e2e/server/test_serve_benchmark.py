"""What bench/serving.py sends to a server. Nothing here is timed."""

from bench import servers
from bench import serving as benchmark
from bench.checkpoints import write_checkpoint
from bench.vocabulary import write_tokenizer
from reference.cases import LLAMA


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
