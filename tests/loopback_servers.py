"""A web server and a proxy on loopback, which can be slow, drop connections and lie."""

import http.client
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    """`answer(request)` gives the status, the headers and the body."""

    request_queue_size = 512

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.requests = []
        self.delay = 0
        self.fault = lambda path, earlier: None
        """"drop", "cut", "hang" or a status, by how often the request was made before."""
        self.busy = self.most_busy = 0
        self.lock, self.stopped = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def paths(self):
        return [path for path, _ in self.requests]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server, request = self.server, (self.path, self.headers["Range"])
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        with server.lock:
            fault = server.fault(self.path, server.requests.count(request))
            server.requests.append(request)
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(server.delay)
        with server.lock:
            server.busy -= 1
        if fault == "hang":
            server.stopped.wait()
        if fault not in ("drop", "hang"):
            status, headers, body = (fault, {}, b"") if type(fault) is int else server.answer(self)
            self.send_response_only(status)
            headers = {"Content-Length": len(body), **headers}
            for name, value in headers.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        self.close_connection = type(fault) is str or headers["Content-Length"] is None

    do_HEAD = do_PUT = do_GET

    def log_message(self, *_):
        pass


def forwarding_to(port):
    def answer(request):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        connection.request(request.command, request.path, request.body, headers)
        with connection.getresponse() as response:
            kept = {x: y for x, y in response.getheaders() if x != "Connection"}
            return response.status, kept, response.read()

    return answer


def serving(files, ranges=True, most=1 << 62):
    """Files by name. A range is answered with at most `most` bytes."""

    def answer(request):
        content = files.get(unquote(urlsplit(request.path).path[1:]))
        if content is None:
            return 404, {}, b"no such page"
        if not (ranges and request.headers["Range"]):
            return 200, {}, content
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        if first >= len(content):
            return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
        body = content[first : min(last + 1, first + most)]
        return 206, {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(content)}"}, body

    return answer
