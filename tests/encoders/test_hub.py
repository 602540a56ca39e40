"""Downloads, from a mock hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import toy_models
from huggingface_hub import constants, hf_hub_download

from embedcache import Cache, ModelError
from embedcache.encoders.hub import locate

COMMIT = "c0" * 20


class Hub(BaseHTTPRequestHandler):
    """Lists a model's files and serves them at its commit, but cannot list its tree."""

    def do_GET(self):
        state, path = self.server, self.path.partition("?")[0]
        state.asked.append(path)
        if state.refusal:
            return self.answer(*state.refusal)
        for name, folder in state.models.items():
            if path in (
                f"/api/models/{name}",
                *(f"/api/models/{name}/revision/{r}" for r in ("main", COMMIT)),
            ):
                files = [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]
                info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
                return self.answer(200, {}, json.dumps(info).encode())
            if path.startswith(start := f"/{name}/resolve/{COMMIT}/"):
                file = folder / path.removeprefix(start)
                if not file.exists():
                    return self.answer(404, {"X-Error-Code": "EntryNotFound"})
                if file.name == state.broken:
                    return self.answer(400, {})
                data = file.read_bytes()
                return self.answer(200, {"ETag": hashlib.sha256(data).hexdigest()}, data)
        return self.answer(404, {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {
            **headers,
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def normalised(tmp_path_factory, bert):
    return Path(toy_models.save_stack(tmp_path_factory.mktemp("unit"), bert, normalize=True))


@pytest.fixture
def hub(monkeypatch, tmp_path, normalised, bert):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.models = {"sentence-transformers/toy": normalised, "acme/plain": Path(bert)}
    server.asked, server.refusal, server.broken = [], None, None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "notes"))
    server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    yield server
    server.shutdown()
    server.server_close()


def test_a_model_loads_from_a_hub_that_cannot_list_its_tree_and_then_offline(hub, normalised):
    true = toy_models.reference(str(normalised)).encode(["ban kol"])
    assert np.allclose(Cache("shards", "toy").encode(["ban kol"]), true, atol=1e-5)
    plain = locate("acme/plain")
    hub.go_offline()
    assert np.allclose(Cache("other", "toy").encode(["ban kol"]), true, atol=1e-5)
    assert locate("acme/plain") == plain


@pytest.mark.parametrize("revision", [None, COMMIT])
@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer_config.json"])
def test_a_download_that_was_cut_short_is_finished(hub, file, revision):
    hub.broken = file
    with pytest.raises(ModelError, match="download failed"):
        locate("toy", revision)
    hub.broken = None
    assert (locate("toy", revision).path / file).is_file()


@pytest.mark.parametrize("ours", [True, False], ids=["our download", "another program's"])
@pytest.mark.parametrize(
    "files",
    ["tokenizer*.json", "modules.json", "model.safetensors", "1_Pooling/*", "*e[rs].json"],
)
def test_offline_an_incomplete_snapshot_is_refused(hub, files, ours):
    for path in locate("toy").path.glob(files):
        path.unlink()
    if not ours:
        shutil.rmtree("notes")
    hub.go_offline()
    with pytest.raises(ModelError, match="download of toy is incomplete"):
        Cache("shards", "toy").encode("ban")
    assert not Path("shards").exists()


def test_offline_a_snapshot_is_mean_pooled_only_if_the_hub_has_no_modules(hub):
    for name, folder in hub.models.items():  # As AutoModel and AutoTokenizer fetch them.
        for file in ("config.json", "model.safetensors", "tokenizer.json"):
            hf_hub_download(name, file, revision=COMMIT)
        if not (folder / "modules.json").exists():
            with pytest.raises(Exception, match="Entry Not Found"):
                hf_hub_download(name, "modules.json", revision=COMMIT)
    hub.go_offline()
    assert locate("acme/plain", COMMIT).commit == COMMIT
    with pytest.raises(ModelError, match="incomplete: it lacks modules"):
        locate("toy", COMMIT)


@pytest.mark.parametrize(
    ("refusal", "message", "names_tried"),
    [
        ((403, {"X-Error-Code": "GatedRepo"}), "gated; accept its terms", 1),
        ((429, {}), "rate limit", 1),
        ((404, {"X-Error-Code": "RevisionNotFound"}), "no such revision", 1),
        ((401, {}), "does not have it", 2),
        ((500, {}), "download failed", 1),
    ],
)
def test_each_refusal_has_its_own_message(hub, refusal, message, names_tried):
    hub.refusal = refusal
    with pytest.raises(ModelError, match=message):
        locate("toy")
    assert len({path for path in hub.asked if "toy" in path}) == names_tried
