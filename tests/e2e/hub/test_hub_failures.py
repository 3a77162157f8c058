"""Downloads that break off, arrive damaged or are refused."""

import fcntl
import itertools
import json
import re
import resource
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hub_user
from common import HANG_SECONDS
from hub_user import NAME, RUN, TOKEN, WEIGHTS, listed, redirect_to
from mock_hub import blob_name

files, sharded_files, hub, user = hub_user.files, hub_user.sharded_files, hub_user.hub, hub_user.user


# Broken transfers


def test_a_connection_that_keeps_breaking_is_resumed(user, hub, files):
    hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply_file(data, cut_after=120_000)
    user.run()
    assert user.snapshot() == files
    assert sum(request.bytes_sent for request in hub.requests_for(WEIGHTS)) == len(files[WEIGHTS])


def test_the_next_run_resumes_a_failed_download(user, hub, files):
    def fail_after_a_start(exchange, data):
        exchange.reply_file(data, cut_after=5000 if exchange.headers["Range"].startswith("bytes=0-") else 0)

    hub.on_file[WEIGHTS] = fail_after_a_start
    assert f"cannot fetch {WEIGHTS}" in user.error()
    assert not user.blob(files).exists()
    assert user.blob(files, ".incomplete").read_bytes() == files[WEIGHTS][:5000]
    hub.on_file.clear()
    user.run()
    assert user.snapshot() == files
    assert hub.requests_for(WEIGHTS)[-1].bytes_sent == len(files[WEIGHTS]) - 5000


def test_an_update_that_runs_out_of_room_keeps_the_old_model_and_resumes(binary, user, hub, files):
    old = user.run().stdout
    newer = files | {WEIGHTS: files[WEIGHTS][:-4] + bytes(4)}
    hub.publish(NAME, newer)
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))}
    process = user.start(binary, "run", f"{NAME}@main", *RUN, stdout=subprocess.PIPE, text=True, **options)
    output, log = process.communicate()
    assert (process.returncode, output) == (0, old)
    assert ".incomplete: File too large" in log
    assert user.snapshot() == files
    assert not user.blob(newer).exists()
    user.run(f"{NAME}@main")
    assert user.snapshot() == newer
    assert hub.requests_for(WEIGHTS)[-1].headers["range"].startswith("bytes=70000-")


def test_a_process_that_was_waiting_takes_over_from_one_that_is_killed(binary, user, hub, files):
    stalled = threading.Event()

    def stall_once(exchange, data):
        del hub.on_file[WEIGHTS]
        exchange.reply_file(data, cut_after=5000)
        stalled.set()
        hub.closing.wait()

    hub.on_file[WEIGHTS] = stall_once
    with user.start(binary, "run", NAME, *RUN) as first:
        assert stalled.wait(HANG_SECONDS)
        with user.start(binary, "run", NAME, *RUN, stdout=subprocess.DEVNULL) as second:
            assert any(b"waiting for another process" in line for line in second.stderr)
            assert not user.blob(files).exists()
            first.kill()
            second.communicate()
    assert second.returncode == 0
    assert user.snapshot() == files


@pytest.mark.parametrize("partial", ["good", "whole", "damaged", "too long"])
@pytest.mark.parametrize("honours_ranges", [True, False])
def test_any_leftover_ends_as_the_right_file(user, hub, files, partial, honours_ranges):
    weights = files[WEIGHTS]
    leftover = user.blob(files, ".incomplete")
    leftover.parent.mkdir(parents=True)
    contents = {"good": weights[:70_001], "whole": weights, "damaged": b"x" * 999, "too long": weights + b"x"}
    leftover.write_bytes(contents[partial])
    if not honours_ranges:
        hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply(200, data)
    user.run()
    assert user.snapshot() == files
    assert not leftover.exists()


def test_a_stalled_connection_is_dropped_and_resumed(user, hub, files):
    def stall_once(exchange, data):
        del hub.on_file[WEIGHTS]
        exchange.reply_file(data, cut_after=5000)
        hub.closing.wait()

    hub.on_file[WEIGHTS] = stall_once
    user.run(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert user.snapshot() == files
    assert hub.requests_for(WEIGHTS)[-1].headers["range"].startswith("bytes=5000-")


def test_a_passing_server_error_is_retried(user, hub, files):
    statuses = [503, 429, 408]
    hub.on_request = lambda exchange: exchange.reply(statuses.pop()) if statuses else hub.serve(exchange)
    user.run(TELQUEL_HUB_RETRIES=None)
    assert user.snapshot() == files


@pytest.mark.parametrize(
    ("status", "headers", "where"),
    [
        (503, {"Retry-After": "1"}, "/revision/"),
        (429, {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": "9999"}, WEIGHTS),
    ],
)
def test_the_pause_that_the_hub_asks_for_is_kept(user, hub, files, status, headers, where):
    refusals = []

    def refuse_for_a_second(exchange):
        if where in exchange.path and (not refusals or time.monotonic() < refusals[0] + 1):
            refusals.append(time.monotonic())
            return exchange.reply(status, headers=headers)
        return hub.serve(exchange)

    hub.on_request = refuse_for_a_second
    assert "trying again in 2 s" in user.run().stderr
    assert len(refusals) == 1
    assert user.snapshot() == files


@pytest.mark.parametrize(
    ("headers", "words", "attempts"),
    [
        ({"RateLimit": '"api";r=0;t=7200'}, "a pause of 120 minutes", 1),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, "a pause of", 1),
        ({"RateLimit": '"api";r=5;t=7200'}, "too many requests", 3),
    ],
)
def test_a_pause_of_hours_is_an_error_and_a_quota_that_remains_is_no_pause(
    user, hub, headers, words, attempts
):
    hub.on_request = lambda exchange: exchange.reply(429, headers=headers)
    assert words in user.error()
    assert len(hub.requests) == attempts


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (WEIGHTS, lambda data: data[:-1] + bytes([data[-1] ^ 1]), "arrived damaged"),
        ("config.json", lambda data: data.replace(b"gpt2", b"gpt3"), "arrived damaged"),
        (WEIGHTS, lambda data: data + b"x", "longer than its listed"),
        (WEIGHTS, lambda data: data[:-1], "it ended after"),
    ],
)
def test_wrong_bytes_never_get_the_files_name(user, hub, files, name, change, cause):
    hub.on_file[name] = lambda exchange, data: exchange.reply(200, change(data))
    error = user.error()
    assert name in error
    assert cause in error
    assert not (user.repository / "blobs" / blob_name(name, files[name])).exists()
    assert not list(user.repository.glob(f"snapshots/*/{name}"))
    hub.on_file.clear()
    user.run()
    assert user.snapshot() == files


def test_a_range_that_was_not_asked_for_is_refused(user, hub):
    hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply(
        206, data[9:], {"Content-Range": "bytes 9-99/*"}
    )
    assert "not the one asked for" in user.error()


def test_two_processes_download_each_file_once(user, hub, files):
    both_are_here = threading.Barrier(2)

    def meet_at_the_first_request(exchange):
        if "/revision/" in exchange.path:
            both_are_here.wait(HANG_SECONDS)
        hub.serve(exchange)

    hub.on_request = meet_at_the_first_request
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: user.run().stdout, range(2))
    assert first == second
    assert user.snapshot() == files
    assert [len(hub.requests_for(name)) for name in files] == [1] * len(files)


def test_without_locks_two_processes_cannot_spoil_each_others_file(user, hub, files, tmp_path):
    no_locks = tmp_path / "no_locks.so"
    source = b"#include <errno.h>\nint flock(int fd, int how) { errno = ENOLCK; return -1; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", no_locks, "-x", "c", "-"], input=source, check=True)
    second_is_here, first_has_finished = threading.Event(), threading.Event()
    arrivals = itertools.count()

    def damage_the_second_copy(exchange, data):
        if next(arrivals) == 0:
            second_is_here.wait(60)
            return exchange.reply(200, data)
        second_is_here.set()
        first_has_finished.wait(60)
        return exchange.reply(200, bytes(len(data)))

    def run(_):
        result = user.run(check=False, LD_PRELOAD=no_locks)
        first_has_finished.set()
        return result

    hub.on_file[WEIGHTS] = damage_the_second_copy
    with ThreadPoolExecutor() as pool:
        first, second = sorted(pool.map(run, range(2)), key=lambda result: result.returncode)
    assert first.returncode == 0, first.stderr
    assert "arrived damaged" in second.stderr
    assert user.snapshot() == files


def test_pythons_lock_is_waited_for(binary, user, hub, files):
    lock = user.cache / ".locks" / user.repository.name / user.blob(files, ".lock").name
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = user.start(binary, "run", NAME, *RUN)
        watchdog = threading.Timer(HANG_SECONDS, process.kill)
        watchdog.start()
        waited = any(b"waiting for another process" in line for line in process.stderr)
        user.blob(files).write_bytes(files[WEIGHTS])
    process.communicate()
    watchdog.cancel()
    assert waited
    assert process.returncode == 0
    assert not hub.requests_for(WEIGHTS)


# Refusals


@pytest.mark.parametrize(
    ("status", "code", "token", "words"),
    [
        (401, "RepoNotFound", None, ["HTTP 401", "check the name", "HF_TOKEN"]),
        (404, "RepoNotFound", TOKEN, ["HTTP 404", "check the name"]),
        (401, "", TOKEN, ["the token was refused"]),
        (403, "", TOKEN, ["HTTP 403", "HF_TOKEN"]),
        (401, "GatedRepo", None, ["is gated", "ask for access", "HF_TOKEN"]),
        (403, "GatedRepo", TOKEN, ["is gated", "ask for access"]),
        (500, "", None, ["HTTP 500", "try again later"]),
    ],
)
def test_a_refusal_names_the_way_out(user, hub, status, code, token, words):
    headers = {"X-Error-Code": code, "X-Error-Message": "no \x1b[31m"}
    hub.on_request = lambda exchange: exchange.reply(status, b"<html>\nno\n</html>", headers)
    error = user.error(HF_TOKEN=token)
    assert [word for word in [NAME, *words] if word not in error] == []
    assert TOKEN not in error
    assert "\x1b" not in error
    assert not user.cache.exists()


def test_an_expired_token_is_dropped_for_a_public_model_and_blamed_for_any_other(user, hub, files):
    def refuse_tokens(exchange):
        if "Authorization" in exchange.headers:
            return exchange.reply(
                401, headers={"X-Error-Message": "Invalid credentials in Authorization header"}
            )
        return hub.serve(exchange)

    hub.on_request = refuse_tokens
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_text(TOKEN)
    assert user.run().stderr.count("the token was refused") == 1
    assert user.snapshot() == files
    assert sum("authorization" in request.headers for request in hub.requests) == 1
    assert "the token was refused" in user.error("acme/private")
    hub.publish(NAME, files | {WEIGHTS: b"newer"}, "gated")
    hub.entries[hub.refs[NAME, "gated"]][2]["lfs"]["oid"] = "*" * 64
    assert "is gated, and the token was refused" in user.error(f"{NAME}@gated")


def test_a_hidden_hash_means_gated_and_is_not_remembered(user, hub, files):
    entry = listed(hub, WEIGHTS)["lfs"]
    real, entry["oid"] = entry["oid"], "*" * 64
    assert "is gated" in user.error()
    entry["oid"] = real
    user.run()
    assert user.snapshot() == files


def refuse_to_list_commits(hub, then=lambda: None):
    def answer(exchange):
        if re.search("/tree/[0-9a-f]{40}", exchange.path):
            then()
            exchange.reply(404)
        else:
            hub.serve(exchange)

    hub.on_request = answer


def test_a_mirror_that_lists_only_branches_will_do(user, hub, files):
    refuse_to_list_commits(hub)
    user.run()
    assert user.snapshot() == files


def test_a_branch_that_moved_is_not_listed_as_its_old_commit(user, hub, files):
    newer = files | {WEIGHTS: files[WEIGHTS][:-4] + bytes(4)}
    refuse_to_list_commits(hub, then=lambda: hub.publish(NAME, newer))
    assert "while its files were listed; try again" in user.error()
    assert not user.repository.exists()
    user.run()
    assert user.snapshot() == newer


def shorten_listings(hub, without, times):
    """Leaves the files that match a pattern out of the next few listings."""
    listings = itertools.count()

    def answer(exchange):
        if "/tree/" in exchange.path and "cursor" not in exchange.path and next(listings) < times:
            entries = hub.entries[hub.refs[NAME, "main"]]
            return exchange.reply_json([entry for entry in entries if not re.search(without, entry["path"])])
        return hub.serve(exchange)

    hub.on_request = answer


@pytest.mark.parametrize("without", ["", "00002-of", "model", "^tokenizer", "^config", "^generation"])
def test_a_short_listing_is_asked_for_again(user, hub, sharded_files, without):
    commit = hub.publish(NAME, sharded_files)
    hub.names_siblings = without == "^generation"  # Nothing else shows that this file is missing.
    shorten_listings(hub, without, times=1)
    user.run()
    assert user.snapshot() == sharded_files
    assert set(json.loads((user.repository / f"trees/{commit}.json").read_text())["files"]) == set(
        sharded_files
    )


@pytest.mark.parametrize(
    ("without", "words"), [("", "has no model.safetensors"), ("^generation", "listing leaves it out")]
)
def test_a_listing_that_stays_short_spoils_no_later_run(user, hub, files, without, words):
    hub.names_siblings = bool(without)
    shorten_listings(hub, without, times=2)
    assert words in user.error()
    assert not list(user.repository.glob("trees/*"))
    user.run()
    assert user.snapshot() == files


@pytest.mark.parametrize("without", ["", "tokenizer.json"])
def test_a_short_listing_in_the_cache_is_replaced(user, hub, files, without):
    hub.publish(NAME, files)
    shorten_listings(hub, without, times=1)
    user.python_download(hub)
    assert list(user.repository.glob("trees/*.json"))
    user.run()
    assert user.snapshot() == files


def test_an_unknown_revision_is_named(user):
    assert f"{NAME} has no revision 'v9'" in user.error(f"{NAME}@v9")


def test_a_hub_that_hangs_up_is_named(user, hub):
    hub.on_request = lambda exchange: setattr(exchange, "close_connection", True)
    assert f"cannot fetch {NAME} from {hub.url}" in user.error()


def test_a_login_page_is_not_taken_for_the_hub(user, hub):
    hub.on_request = lambda exchange: exchange.reply(200, b"<html>\nSign in\n</html>")
    assert "check HF_ENDPOINT" in user.error()


def test_a_redirect_loop_ends(user, hub):
    hub.on_request = redirect_to(hub.url)
    assert "redirects without end" in user.error()
