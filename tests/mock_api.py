"""An OpenAI-compatible API on loopback, which misbehaves as it is told."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import DIM, true_vectors


class Api(ThreadingHTTPServer):
    """`fault(texts)` may give a status, (status, headers), "slow", "short" or "renumbered"."""

    def __init__(self, fault):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.fault, self.dim = fault, DIM
        self.requests, self.paid = [], []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        texts = body["input"]
        api.requests.append({**body, "headers": self.headers, "time": time.monotonic()})
        fault = api.fault(texts) if self.path == "/v1/embeddings" else 404
        if fault == "slow":
            time.sleep(1)
        elif isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault, {"retry-after-ms": 1})
            words = f"no, to {texts[0]} from {self.headers['authorization']}"
            self.reply(status, {"error": {"message": words}}, headers)
        else:
            api.paid += texts
            rows = true_vectors(texts, body.get("dimensions", api.dim)).tolist()
            rows = rows[fault == "renumbered" :]
            data = [{"index": i, "embedding": row} for i, row in enumerate(rows)]
            usage = {"prompt_tokens": sum(len(text.split()) for text in texts)}
            self.reply(200, {"data": data[fault == "short" :][::-1], "usage": usage}, {})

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
def mock_api(fault=lambda texts: None):
    with Api(fault) as api:
        threading.Thread(target=api.serve_forever, args=(0.01,)).start()
        try:
            yield api
        finally:
            api.shutdown()
