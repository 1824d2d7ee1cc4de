import csv

with open("/app/totals.csv", newline="") as file:
    rows = [row for row in csv.reader(file) if row]
assert rows == [
    ["name", "total_cents"],
    ['The "Dune" Shop', "15000"],
    ["Birch Bakery", "10050"],
    ["Anvil, Bolt & Co", "3000"],
    ["Cobalt Labs", "0"],
], rows
