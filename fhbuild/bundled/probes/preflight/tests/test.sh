#!/bin/bash
python3 /tests/probe.py
