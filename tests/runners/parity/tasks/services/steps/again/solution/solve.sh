#!/bin/bash
echo again >>steps
