"""Models from the Hub, through its own client and a local server: failures, and the cache."""

import json
import os
import shutil
from pathlib import Path

import pytest
from lm_checkpoints import CHAT_TEMPLATE, write_tokenizer
from local_hub import LocalHub, replying
from published_models import GRANITE, SMOLLM
from safetensors.numpy import load_file, save_file
from training_runs import enter_workspace, plait

ASK = "generate --prompt 7? --max-tokens 6 --model"
SHARDS = ["first.safetensors", "second.safetensors"]
BAD_TOKEN = replying(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
RATE_LIMIT = replying(429, {"RateLimit": '"api";r=0;t=55'})
TOKEN = {"HF_TOKEN": "hf_madeup"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It has the folder `model` as a/b, in two shards and with its template in a file."""
    enter_workspace(tmp_path, monkeypatch, num_hidden_layers=1)
    tensors = load_file("model/model.safetensors")
    os.remove("model/model.safetensors")
    places = {name: SHARDS[number % 2] for number, name in enumerate(tensors)}
    for shard in SHARDS:
        save_file({n: tensors[n] for n in tensors if places[n] == shard}, f"model/{shard}")
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    write_tokenizer(Path("model"), chat_template=None)
    Path("model/chat_template.jinja").write_text(CHAT_TEMPLATE)
    Path("model/pytorch_model.bin").write_bytes(b"never needed")
    server = LocalHub(tmp_path / "home")
    server.push("a/b", "model")
    yield server
    server.stop()


def snapshot_in(hub):
    (folder,) = hub.cache.glob("models--a--b/snapshots/*")
    return folder


def silence(answer):
    answer.server.has_stopped.wait()


def test_a_model_is_downloaded_once_and_then_needs_no_hub(hub):
    expected = plait(f"{ASK} model").output
    assert hub.output_of(f"{ASK} a/b") == expected
    assert set(os.listdir(snapshot_in(hub))) == set(os.listdir("model")) - {"pytorch_model.bin"}
    hub.requests.clear()
    assert hub.output_of(f"{ASK} a/b") == expected
    assert hub.output_of(f"{ASK} a/b", HF_HUB_OFFLINE="1") == expected
    assert hub.requests == [("GET", "/api/models/a/b/revision/main")]
    for fault in RATE_LIMIT, BAD_TOKEN, silence:
        hub.faults[""] = fault
        assert hub.output_of(f"{ASK} a/b", HF_HUB_ETAG_TIMEOUT="1", **TOKEN) == expected
    hub.stop()
    assert hub.output_of(f"{ASK} a/b") == expected


@pytest.mark.parametrize(
    ("requests", "fault", "variables", "cause"),
    [
        ("", None, {"HF_HUB_OFFLINE": "1"}, "nor in the cache, and offline mode is on"),
        ("", silence, {"HF_HUB_ETAG_TIMEOUT": "1"}, "did not answer in time"),
        ("", RATE_LIMIT, {}, "rate limit is reached (HTTP 429); try again in 55 seconds, or set"),
        ("/tree/", RATE_LIMIT, TOKEN, "rate limit is reached"),
        ("HEAD .*second", replying(429, {"Retry-After": 9}), {}, "try again in 9 seconds"),
        ("GET .*second", replying(429), {}, "rate limit is reached (HTTP 429); try again later"),
        ("", BAD_TOKEN, TOKEN, "refused your token (HTTP 401: Invalid credentials"),
        ("/resolve/", replying(401, {"X-Error-Message": "Expired"}), TOKEN, "refused your token"),
        ("", None, {"HF_TOKEN": "hf_madeup\N{NO-BREAK SPACE}x"}, "has a character that no token"),
        ("/resolve/", replying(401, {"X-Error-Code": "GatedRepo"}), {}, "it is gated"),
        ("/resolve/", replying(403, {"X-Error-Code": "GatedRepo"}), TOKEN, "it is gated"),
        ("/resolve/", replying(403, body=b"Not here"), {}, "refused the request (HTTP 403)"),
        ("", replying(403, body=b"Not here"), {}, "refused the request (HTTP 403: Not here)"),
        ("", replying(404), {}, "no such model, or no revision 'main' of it"),
        ("", replying(503), {}, "the Hub is failing (HTTP 503)"),
        ("", replying(200, body=b"<html>Sign in</html>"), {}, "does not answer as the Hub does"),
        ("", replying(200, body=b'{"ok": true}'), {}, "does not answer as the Hub does"),
        ("/resolve/", replying(200), {}, "does not answer as the Hub does"),
        ("GET .*second", replying(200, {"Content-Length": 99}), {}, "broke off"),
        ("GET .*second", replying(200, body=b"short"), {}, "broke off"),
        ("", None, {"HF_HUB_CACHE": "data.jsonl/cache"}, "cannot be written (Not a directory)"),
    ],
)
def test_a_failure_is_named(hub, requests, fault, variables, cause):
    hub.faults = {requests: fault} if fault else {}
    error = hub.error_of(f"{ASK} a/b", **variables)
    assert cause in error
    assert "a/b" in error
    assert "madeup" not in error


def test_no_network_is_named(hub):
    hub.stop()
    assert "there is no connection to 127.0.0.1" in hub.error_of(f"{ASK} a/b")


@pytest.mark.parametrize("variables", [{}, TOKEN])
def test_a_model_that_does_not_exist_is_not_blamed_on_the_token(hub, variables):
    assert "the Hub has no such model" in hub.error_of(f"{ASK} a/typo", **variables)


# The first is found before a file is downloaded, and the second while it is written.
NO_ROOM = """
import shutil
usage = shutil.disk_usage(".")._replace(free=0)
shutil.disk_usage = lambda _: usage
"""
FILLS_UP = """
import errno, os
def fail(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".incomplete"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
sys.addaudithook(fail)
"""


@pytest.mark.parametrize("disk", [NO_ROOM, FILLS_UP], ids=["no room", "fills up"])
def test_a_full_disk_is_named(hub, disk):
    assert f"the disk of {hub.cache} is full" in hub.error_of(f"{ASK} a/b", disk)


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "chat_template.jinja", "second.safetensors"]
)
def test_half_a_download_is_named_and_later_completed(hub, name):
    hub.faults[name] = replying(403)
    assert "cannot download a/b" in hub.error_of(f"{ASK} a/b")
    error = hub.error_of(f"{ASK} a/b", HF_HUB_OFFLINE="1")
    assert "a/b is only partly downloaded: the cache lacks" in error
    assert name in error
    assert "offline mode is on" in error
    hub.faults.clear()
    assert hub.output_of(f"{ASK} a/b") == plait(f"{ASK} model").output


def test_a_cache_with_no_listing_is_judged_by_its_files(hub):
    """Earlier releases of the client kept no listing, nor do programs that fetch file by file."""
    expected = hub.output_of(f"{ASK} a/b")
    shutil.rmtree(hub.cache / "models--a--b/trees")
    hub.stop()
    assert hub.output_of(f"{ASK} a/b") == expected
    for path in map(snapshot_in(hub).joinpath, ["tokenizer_config.json", "first.safetensors"]):
        path.rename("away")
        assert f"the cache lacks {path.name}, and there is no" in hub.error_of(f"{ASK} a/b")
        os.rename("away", path)
    (snapshot_in(hub) / "chat_template.jinja").resolve().unlink()
    assert "the cache lacks chat_template.jinja" in hub.error_of(f"{ASK} a/b")


def test_a_gap_in_the_cache_is_not_hidden_when_only_the_listing_fails(hub):
    expected = hub.output_of(f"{ASK} a/b")
    shutil.rmtree(hub.cache / "models--a--b/trees")
    (snapshot_in(hub) / "chat_template.jinja").unlink()
    hub.faults["/tree/"] = replying(500)
    assert hub.output_of(f"{ASK} a/b") == expected != plait(f"{ASK} model --raw").output


def test_a_failed_update_leaves_the_cached_model_usable(hub):
    earlier = hub.output_of(f"{ASK} a/b")
    tensors = load_file("model/second.safetensors")
    save_file({name: -value for name, value in tensors.items()}, "model/second.safetensors")
    hub.push("a/b", "model")
    hub.faults["second"] = replying(500)
    assert "the Hub is failing" in hub.error_of(f"{ASK} a/b")
    assert hub.output_of(f"{ASK} a/b", HF_HUB_OFFLINE="1") == earlier
    hub.faults.clear()
    later = hub.output_of(f"{ASK} a/b")
    assert hub.output_of(f"{ASK} a/b", HF_HUB_OFFLINE="1") == later != earlier


def test_a_refused_published_model_skips_its_tests_except_for_granite_in_ci(hub):
    hub.faults[""] = replying(403)
    program = f"""
sys.path.insert(0, {str(Path(__file__).parent.parent / "support")!r})
import os, pytest, published_models
for os.environ["CI"] in "", "true":
    for name in {[SMOLLM, GRANITE]}:
        try:
            published_models.require(name)
        except (pytest.skip.Exception, pytest.fail.Exception) as outcome:
            print(type(outcome).__name__, outcome)
"""
    lines = hub.run(program).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["Skipped", "Skipped", "Skipped", "Failed"]
    assert all(line.endswith("the Hub refused the request (HTTP 403)") for line in lines)


def test_an_unusable_model_is_refused_before_its_weights_are_downloaded(hub):
    for name in [*SHARDS, "model.safetensors.index.json"]:
        os.remove(f"model/{name}")
    hub.push("a/pickled", "model")
    assert "has no model.safetensors on the Hub; its .bin" in hub.error_of(f"{ASK} a/pickled")
    Path("model/config.json").write_text('{"model_type": "bert"}')
    Path("model/model.safetensors").touch()
    hub.push("a/bert", "model")
    assert '"bert" is not supported' in hub.error_of(f"{ASK} a/bert")
    assert [path for _, path in hub.requests if path.endswith((".safetensors", ".bin"))] == []
