"""Starts the ticket service. Returns once it is listening."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

TICKETS = [
    {"id": 101, "opened": "2026-03-02", "title": "The export button is missing on small screens"},
    {"id": 102, "opened": "2026-03-03", "title": "The password reset email never arrives"},
    {"id": 103, "opened": "2026-03-05", "title": "Exported files have the wrong date"},
    {"id": 104, "opened": "2026-03-09", "title": "No mail after I click 'Forgot password'"},
]
CLOSING_PATHS = {f"/tickets/{ticket['id']}/close": ticket["id"] for ticket in TICKETS}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(*((200, TICKETS) if self.path == "/tickets" else (404, {"error": "no such path"})))

    def do_POST(self):
        try:
            body = dict(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (TypeError, ValueError):
            return self.answer(400, {"error": "the body must be a JSON object"})
        if self.path not in CLOSING_PATHS:
            return self.answer(404, {"error": "no such path or ticket"})
        entry = {"id": CLOSING_PATHS[self.path], "duplicate_of": body.get("duplicate_of")}
        with open("/app/closed.jsonl", "a") as journal:
            print(json.dumps(entry), file=journal)
        return self.answer(201, entry)

    def answer(self, status, value):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


server = HTTPServer(("127.0.0.1", 8472), Handler)
if os.fork() == 0:
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    server.serve_forever()
