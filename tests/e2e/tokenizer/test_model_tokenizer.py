"""A model runs with its own tokenizer and templates, and with no file from elsewhere."""

import json
import os
import shutil

import pytest
from tokenizers import Tokenizer, models

import small_model
from bench.checkpoints import write_checkpoint
from byte_tokenizers import byte_tokenizer
from serving import serve

CONFIG = {"model_type": "gpt2", "n_embd": 4, "n_head": 1, "n_layer": 1, "n_positions": 16}
SECRET = "the private words"
REQUEST = {"messages": small_model.MESSAGES}


def write_pair(folder, tokens, vocabulary, added=(), **config):
    """A model of `vocabulary` ids, with a tokenizer that was trained to `tokens`."""
    write_checkpoint(CONFIG | {"vocab_size": vocabulary} | config, folder)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(tokens)}, "w0"))
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


class TestFit:
    @pytest.mark.parametrize(
        ("tokens", "vocabulary", "added"),
        [(65, 128, []), (256, 512, []), (259, 384, []), (50295, 51200, []), (300, 300, ["<pad>", "<image>"])],
    )
    def test_padding_and_added_tokens_fit(self, telquel, tmp_path, tokens, vocabulary, added):
        model = write_pair(tmp_path, tokens, vocabulary, added)
        assert "warning" not in telquel("run", model, "-p", "w1", "-n", 1).stderr

    @pytest.mark.parametrize(
        ("tokens", "vocabulary", "reason"),
        [
            (265, 49152, "265 ids, and the model 49152"),
            (3200, 4915, "3200 ids, and the model 4915"),
            (301, 300, "301 ids, and the model only 300"),
            (49152, 50257, "lacks the model's end-of-text token, 50256"),
        ],
    )
    def test_another_models_is_refused(self, telquel, load_error, tmp_path, tokens, vocabulary, reason):
        model = write_pair(tmp_path, tokens, vocabulary, eos_token_id=vocabulary - 1)
        assert reason in load_error(model)
        assert reason in telquel("run", model, "-p", "w1", "-n", 1, "--force").stderr

    def test_wherever_a_tokenizer_meets_a_model(self, telquel, tmp_path):
        fitting, misfit = write_pair(tmp_path / "a", 265, 265), write_pair(tmp_path / "b", 265, 2000)
        (tmp_path / "text").write_text("w1")
        for command in (
            ("run", fitting, "--ids", 1, "--draft", misfit),
            ("run", write_pair(tmp_path / "c", 2000, 2000), "--ids", 1, "--tokenizer", fitting),
            ("perplexity", misfit, "--file", tmp_path / "text"),
            ("verify", misfit),
        ):
            result = telquel(*command, check=False)
            assert (result.returncode != 0, "does not fit" in result.stderr) == (True, True), command


@pytest.mark.parametrize(
    "place", ["work/artifacts/byte-tokenizer", "a/byte-tokenizer", "a/b/c/artifacts/byte-tokenizer"]
)
def test_a_stray_tokenizer_is_not_used(telquel, tmp_path, place):
    model = write_checkpoint(CONFIG | {"vocab_size": 266}, tmp_path / "a/b/c/model")
    (work := tmp_path / "work").mkdir()
    alone = telquel("run", model, "--ids", 1, "-n", 4, cwd=work).stdout
    (tmp_path / place).mkdir(parents=True)
    byte_tokenizer().save(str(tmp_path / place / "tokenizer.json"))
    assert telquel("run", model, "--ids", 1, "-n", 4, cwd=work).stdout == alone
    assert "has no tokenizer" in telquel("tokenize", model, "--text", "a", cwd=work, check=False).stderr
    assert str(tmp_path / place) in telquel("rewrite", model, "--prompt", "a", cwd=work).stderr


class TestLinks:
    @pytest.fixture
    def model(self, tmp_path):
        return small_model.write(tmp_path / "model")

    @pytest.fixture
    def prompt(self, telquel):
        command = ("--messages", "-", "--print-prompt")
        return lambda model: telquel("tokenize", model, *command, stdin=json.dumps(REQUEST), check=False)

    @staticmethod
    def link_out(model, name, text, target=None):
        outside = model.with_name("model-private") / (target or name)
        for path in (outside, model / name):
            path.parent.mkdir(parents=True, exist_ok=True)
        outside.write_text(text)
        (model / name).unlink(missing_ok=True)
        (model / name).symlink_to(os.path.relpath(outside, (model / name).parent))

    @pytest.mark.parametrize(
        ("name", "text", "target"),
        [
            ("chat_template.jinja", SECRET, None),
            ("additional_chat_templates/default.jinja", SECRET, None),
            ("additional_chat_templates/tool_use.jinja", SECRET, None),
            ("chat_template.json", json.dumps({"chat_template": SECRET}), None),
            ("tokenizer_config.json", json.dumps({"chat_template": SECRET}), None),
            ("tokenizer_config.json", json.dumps({"access_token": SECRET}), "login.json"),
            ("special_tokens_map.json", json.dumps({"access_token": SECRET}), "login.json"),
            ("added_tokens.json", json.dumps({SECRET: 258}), "counts.json"),
            ("merges.txt", SECRET, "notes.txt"),
        ],
    )
    def test_a_link_out_is_refused(self, prompt, model, name, text, target):
        (model / "chat_template.jinja").unlink()
        self.link_out(model, name, text, target)
        result = prompt(model)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{name} links to a file outside" in result.stderr
        assert "private" not in result.stderr

    def test_a_link_to_a_clones_own_settings_is_refused(self, prompt, model):
        (model / ".git").mkdir()
        (model / ".git/config").write_text(SECRET)
        (model / "chat_template.jinja").unlink()
        (model / "chat_template.jinja").symlink_to(".git/config")
        result = prompt(model)
        assert (result.returncode, result.stdout, "hidden" in result.stderr) == (1, "", True)

    def test_a_linked_folder_is_refused(self, prompt, model, tmp_path):
        (outside := tmp_path / "outside").mkdir()
        (outside / "default.jinja").write_text(SECRET)
        (model / "additional_chat_templates").symlink_to(outside)
        assert "links to a file outside" in prompt(model).stderr
        bare = write_checkpoint(small_model.CONFIG, tmp_path / "bare")
        (bare / "tokenizer").symlink_to(small_model.write(tmp_path / "other"))
        assert "links to a file outside" in prompt(bare).stderr

    def test_a_system_prompt_is_refused_even_with_force(self, telquel, model):
        self.link_out(model, "CHAT_SYSTEM_PROMPT.txt", SECRET)
        result = telquel("run", model, "--chat", "-p", "a", "--force", check=False)
        assert (result.returncode, "links to a file outside" in result.stderr) == (1, True)

    def test_the_server_does_not_show_it(self, binary, model, tmp_path):
        self.link_out(model, "chat_template.jinja", SECRET, "notes.txt")
        with serve(binary, model, tmp_path) as server:
            response = server.request("/apply-template", REQUEST)
        assert response.status >= 400
        assert b"private" not in response.data

    @pytest.mark.parametrize("store", ["models--acme--tiny/blobs", "blobs/00"])
    def test_links_within_the_folder_or_into_a_hub_cache_work(self, prompt, model, tmp_path, store):
        expected = prompt(model).stdout
        snapshot = tmp_path / "cache/models--acme--tiny/snapshots" / ("c" * 40)
        for folder in (snapshot, tmp_path / "cache" / store):
            folder.mkdir(parents=True)
        for number, file in enumerate(model.iterdir()):
            (snapshot / file.name).symlink_to(
                shutil.copy(file, tmp_path / "cache" / store / f"{number:064x}")
            )
        links = shutil.copytree(snapshot, tmp_path / "links", copy_function=os.symlink)
        (model / "chat_template.jinja").rename(model / "v2.jinja")
        (model / "chat_template.jinja").symlink_to("v2.jinja")
        (tmp_path / "latest").symlink_to(model)
        assert "café" in expected
        assert [prompt(folder).stdout for folder in (snapshot, links, tmp_path / "latest")] == [expected] * 3

    def test_models_may_share_a_tokenizer(self, prompt, model):
        expected = prompt(model).stdout
        for name in ("vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json"):
            self.link_out(model, name, (model / name).read_text())
        assert prompt(model).stdout == expected != ""
