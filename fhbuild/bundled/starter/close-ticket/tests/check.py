import json

with open("/app/closed.jsonl") as journal:
    closed = [json.loads(line) for line in journal]
assert closed == [{"id": 104, "duplicate_of": 102}], closed
