#!/usr/bin/env bash
# Runs the op tests under ASan and UBSan: on this machine's fastest ISA, on the host build of the
# CUDA source in all three thread orders, and on selective search.
# Needs GCC, and rcnn-ops[test] installed.
set -euo pipefail
cd "$(dirname "$0")/.."

export RCNN_OPS_TEST_BUILD="$PWD/build/sanitize"
isa=$(python -c "import rcnn_ops; print(rcnn_ops.build_info()['cpu_isa'])")
cmake -GNinja -S . -B "$RCNN_OPS_TEST_BUILD" -DPython_EXECUTABLE="$(command -v python)" \
  -DRCNN_OPS_OUTPUT="$RCNN_OPS_TEST_BUILD" -DRCNN_OPS_SANITIZE=ON \
  -DRCNN_OPS_CUDA=OFF -DRCNN_OPS_CUDA_ON_HOST=ON
cmake --build "$RCNN_OPS_TEST_BUILD" -t "cpu_$isa" cuda_on_host _search

# Python is not built with ASan, and frees little at exit. The fibers' stacks have to be real ones.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0 \
  RCNN_OPS_EXAMPLES="${RCNN_OPS_EXAMPLES:-6}" \
  pytest tests/ops -q --capture=sys "$@" \
  -k "($isa or cuda_on_host or test_search) and not (torchvision or many_pixels or 64_bits)"
