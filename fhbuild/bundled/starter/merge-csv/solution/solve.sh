#!/bin/bash
set -euo pipefail
cd /app
python3 - <<'END'
import csv

names = {row["id"]: row["name"] for row in csv.DictReader(open("customers.csv"))}
totals = dict.fromkeys(names.values(), 0)
for order in csv.DictReader(open("orders.csv")):
    if order["status"] != "refunded":
        totals[names[order["customer_id"]]] += int(order["cents"])
with open("totals.csv", "w", newline="") as file:
    csv.writer(file).writerows([("name", "total_cents"), *sorted(totals.items(), key=lambda row: -row[1])])
END
