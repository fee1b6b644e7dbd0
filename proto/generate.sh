#!/usr/bin/env bash
# Usage: proto/generate.sh OUT
# Generated code refuses a runtime older than its generator, so this uses the oldest toolchain
# that pyproject.toml admits, in an environment of its own.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=.venv-protoc
if [[ ! -e $tools/ready ]]; then
  "python$(cat .python-version)" -m venv $tools
  $tools/bin/pip install -q grpcio-tools==1.81.1
  touch $tools/ready
fi
$tools/bin/python -m grpc_tools.protoc -I proto --python_out="$1" --pyi_out="$1" \
  --grpc_python_out="$1" proto/byzmarina_proto/byzmarina.proto
