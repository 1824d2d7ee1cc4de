#!/bin/bash
touch /solved
