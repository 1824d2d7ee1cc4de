"""Starts the inventory service. Returns once it is listening."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

ITEMS = [
    {"sku": "bolt-m6", "stock": 410, "minimum": 100, "target": 500},
    {"sku": "bracket-l", "stock": 25, "minimum": 25, "target": 80},
    {"sku": "hinge-40", "stock": 12, "minimum": 20, "target": 50},
    {"sku": "washer-m6", "stock": 9, "minimum": 5, "target": 300},
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(*((200, ITEMS) if self.path == "/items" else (404, {"error": "no such path"})))

    def do_POST(self):
        try:
            body = dict(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (TypeError, ValueError):
            return self.answer(400, {"error": "the body must be a JSON object"})
        if self.path != "/orders" or body.get("sku") not in [item["sku"] for item in ITEMS]:
            return self.answer(404, {"error": "no such path or item"})
        entry = {"sku": body["sku"], "quantity": body.get("quantity")}
        with open("/app/orders.jsonl", "a") as journal:
            print(json.dumps(entry), file=journal)
        return self.answer(201, entry)

    def answer(self, status, value):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


server = HTTPServer(("127.0.0.1", 8471), Handler)
if os.fork() == 0:
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    server.serve_forever()
