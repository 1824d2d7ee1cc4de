import json

with open("/app/errors.json") as found, open("/tests/expected.json") as expected:
    assert json.load(found) == json.load(expected), "the counts are wrong"
