import json
import socket

with socket.create_connection(("127.0.0.1", 8470), timeout=10) as connection:
    connection.sendall(b"GET /status.json HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
    head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
assert head.split()[1] == b"200", head
assert json.loads(body) == {"service": "shop", "state": "ok", "build": 2291}, body
