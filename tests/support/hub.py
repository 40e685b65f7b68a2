"""A Hugging Face hub on loopback. As the real one does, it redirects small files within itself, and weights to
a second server."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

NAME = "org/tiny"


def etag_of(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, code, headers, body=b""):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        request = SimpleNamespace(
            method=self.command, path=self.path, file=unquote(self.path.rpartition("/")[2]), reply=self.reply,
            token=self.headers["Authorization"], range=self.headers["Range"], on_storage=self.server is hub.storage,
        )  # fmt: skip
        hub.requests.append(request)
        request.answer = hub.answer(request)
        hub.meddle(request)
        if request.answer:
            self.reply(*request.answer)

    do_HEAD = do_GET


class Hub:
    """`meddle(request)` may change `request.answer`, which is a list of the status, the headers and the body."""

    def __init__(self):
        self.commits, self.refs, self.requests, self.meddle = {}, {}, [], lambda _: None
        self.front, self.storage = self.serve(), self.serve()
        self.url = f"http://127.0.0.1:{self.front.server_port}"

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.handle_error = self, lambda *_: None  # A client may hang up.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, folder, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.refs[ref] = commit
        return commit

    def downloads(self):
        return [each.file for each in self.requests if each.method == "GET" and "/resolve/" not in each.path]

    def answer(self, request):
        prefix, revision, _ = request.path.rsplit("/", 2)
        commit = self.refs.get(unquote(revision), revision)
        if prefix not in (f"/{NAME}/resolve", "/content"):
            return [401, {"X-Error-Code": "RepoNotFound"}, b""]
        if commit not in self.commits:
            return [404, {"X-Error-Code": "RevisionNotFound"}, b""]
        headers, data = {"X-Repo-Commit": commit}, self.commits[commit].get(request.file)
        if data is None:
            return [404, headers | {"X-Error-Code": "EntryNotFound"}, b""]
        etag, location = f'"{etag_of(request.file, data)}"', f"/content/{commit}/{request.file}"
        if prefix == "/content":
            first = int(request.range[len("bytes=") : -1]) if request.range else 0
            return [206 if first else 200, headers | {"ETag": etag}, data[first:]]
        if not request.file.endswith(".safetensors"):
            return [307, headers | {"Location": location}, b"Moved"]
        headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(data), "ETag": '"of the redirect"'}
        return [302, headers | {"Location": f"http://127.0.0.1:{self.storage.server_port}{location}"}, b"Found"]
