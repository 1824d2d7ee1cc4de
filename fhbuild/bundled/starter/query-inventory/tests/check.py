import json

with open("/app/orders.jsonl") as journal:
    orders = [json.loads(line) for line in journal]
assert orders == [{"sku": "hinge-40", "quantity": 38}], orders
