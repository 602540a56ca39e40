"""An OpenAI-compatible API on loopback, which misbehaves as it is told."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import DIM, true_vectors

from embedcache.encoders import remote


class Api(ThreadingHTTPServer):
    """`fault(texts)` may give a status, (status, headers), (status, headers, error), "slow",
    "short", "renumbered" or "unnumbered". `probe_fault` does the same for the probe text, whose
    requests are counted apart.
    """

    def __init__(self, fault, model):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.path = "/v1/embeddings"
        self.fault, self.probe_fault = fault, lambda texts: None
        self.model, self.dim = model, DIM
        self.requests, self.paid, self.probes = [], [], 0


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        texts = body["input"]
        if is_probe := texts == [remote.PROBE_TEXT]:
            api.probes += 1
        else:
            api.requests.append({**body, "headers": self.headers, "time": time.monotonic()})
        fault = (api.probe_fault if is_probe else api.fault)(texts)
        fault = fault if self.path == api.path else 404
        if fault == "slow":
            time.sleep(1)
        elif isinstance(fault, int | tuple):
            fault = fault if isinstance(fault, tuple) else (fault, {"retry-after-ms": 1})
            quoting = {"message": f"no, to {texts[0]} from {self.headers['authorization']}"}
            status, headers, error = (*fault, quoting)[:3]
            self.reply(status, {"error": error}, headers)
        else:
            api.paid += [] if is_probe else texts
            rows = api.model(texts, body.get("dimensions", api.dim)).tolist()
            rows = rows[fault == "renumbered" :]
            data = [{"index": i, "embedding": row} for i, row in enumerate(rows)]
            data = data[fault == "short" :][::-1]
            if fault == "unnumbered":
                data = [{"embedding": row} for row in rows]
            usage = {"prompt_tokens": sum(len(text.split()) for text in texts)}
            self.reply(200, {"data": data, "usage": usage}, {})

    def reply(self, status, body, headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        own = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (own | headers).items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def mock_api(fault=lambda texts: None, model=true_vectors):
    with Api(fault, model) as api:
        threading.Thread(target=api.serve_forever, args=(0.01,)).start()
        try:
            yield api
        finally:
            api.shutdown()
            as_a_new_process()  # A later mock may get the same port.


def as_a_new_process():
    remote._endpoints.clear()
