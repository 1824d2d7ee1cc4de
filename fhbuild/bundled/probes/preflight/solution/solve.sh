#!/bin/bash
echo ready > /app/probe.txt
