"""Prints the median of the numbers on standard input."""

import sys


def median(lines):
    ordered = sorted(line.strip() for line in lines if line.strip())
    return float(ordered[len(ordered) // 2])


if __name__ == "__main__":
    print(f"{median(sys.stdin):g}")
