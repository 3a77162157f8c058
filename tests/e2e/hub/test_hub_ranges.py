"""Large files, which come in bounded ranges over several connections."""

import itertools
import re
import threading

import pytest

import hub_user
from bench.checkpoints import write_checkpoint
from common import HANG_SECONDS
from hub_user import CONFIG, TOKEN, WEIGHTS, mirror_of, redirect_to

hub, user = hub_user.hub, hub_user.user
MIB = 1 << 20


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    small_files = hub_user.make_files(folder / "small")
    write_checkpoint(CONFIG | {"n_positions": 120_000}, folder / "large")
    large = {name: (folder / "large" / name).read_bytes() for name in ("config.json", WEIGHTS)}
    assert len(large[WEIGHTS]) > 12 * MIB
    return small_files | large


def asked_for(exchange):
    """The first and the last byte. A request for anything but a bounded range raises, and gets no answer."""
    return tuple(map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", exchange.headers["Range"]).groups()))


def bytes_sent(*servers):
    return sum(request.bytes_sent for server in servers for request in server.requests_for(WEIGHTS))


def test_ranges_are_bounded_and_fetched_at_once_and_may_arrive_in_any_order(user, hub, files):
    arrivals, later_ones_are_sent = itertools.count(), threading.Barrier(4)

    def hold_back_the_second_range(exchange, data):
        first, last = asked_for(exchange)
        assert last - first < len(data) // 2
        if first == MIB:
            later_ones_are_sent.wait(HANG_SECONDS)
        exchange.reply_file(data)
        if first > MIB and next(arrivals) < 3:
            later_ones_are_sent.wait(HANG_SECONDS)

    hub.on_file[WEIGHTS] = hold_back_the_second_range
    user.run()
    assert not later_ones_are_sent.broken
    assert user.snapshot() == files
    assert bytes_sent(hub) == len(files[WEIGHTS])


def test_a_failed_range_leaves_a_prefix_that_the_next_run_resumes(user, hub, files):
    hole = 6 * MIB + 123

    def break_at_the_hole(exchange, data):
        first, last = asked_for(exchange)
        exchange.reply_file(data, cut_after=hole - first if first <= hole <= last else None)

    hub.on_file[WEIGHTS] = break_at_the_hole
    assert f"cannot fetch {WEIGHTS}" in user.error()
    assert user.blob(files, ".incomplete").read_bytes() == files[WEIGHTS][:hole]
    hub.on_file.clear()
    hub.requests.clear()
    user.run()
    assert user.snapshot() == files
    assert bytes_sent(hub) == len(files[WEIGHTS]) - hole


def test_a_damaged_range_is_caught_by_the_hash(user, hub, files):
    hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply_file(
        data[: 7 * MIB] + bytes([data[7 * MIB] ^ 1]) + data[7 * MIB + 1 :]
    )
    assert "arrived damaged" in user.error()
    assert not list(user.repository.glob(f"blobs/{user.blob(files).name}*"))


def test_a_server_that_ignores_ranges_is_asked_only_twice(user, hub, files):
    hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply(200, data)
    user.run()
    assert user.snapshot() == files
    assert len(hub.requests_for(WEIGHTS)) == 2


def test_a_server_that_shortens_ranges_and_refuses_some_will_do(user, hub, files):
    arrivals = itertools.count(1)

    def ration(exchange, data):
        first, last = asked_for(exchange)
        if next(arrivals) in (4, 5):
            return exchange.reply(429)
        exchange.headers.replace_header("Range", f"bytes={first}-{min(last, first + MIB // 2)}")
        return exchange.reply_file(data)

    hub.on_file[WEIGHTS] = ration
    user.run()
    assert user.snapshot() == files
    assert bytes_sent(hub) == len(files[WEIGHTS])


@pytest.mark.parametrize("signed_for_one_range", [False, True])
def test_the_address_that_the_hub_redirects_to_is_used_while_it_serves(
    user, hub, files, signed_for_one_range
):
    with mirror_of(hub) as store:

        def sign(exchange, data):
            exchange.path += f"?{exchange.headers['Range']}"
            redirect_to(store.url)(exchange)

        def check_signature(exchange, data):
            if signed_for_one_range and not exchange.path.endswith(exchange.headers["Range"]):
                return exchange.reply(403)
            return exchange.reply_file(data)

        hub.on_file[WEIGHTS], store.on_file[WEIGHTS] = sign, check_signature
        user.run(HF_TOKEN=TOKEN)
    assert user.snapshot() == files
    assert (len(hub.requests_for(WEIGHTS)) > 1) == signed_for_one_range
    assert bytes_sent(store) == len(files[WEIGHTS])
    assert {request.headers.get("authorization") for request in store.requests} == {None}
