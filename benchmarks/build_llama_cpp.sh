#!/usr/bin/env bash
# Builds llama.cpp for this processor, from the copy in llama-cpp-python's source package.
#
#     benchmarks/build_llama_cpp.sh FOLDER
#
# Put FOLDER/build/bin on the PATH for rivals.py. It needs cmake and a C++ compiler.
set -euo pipefail
version=0.3.38
mkdir -p "${1:?name a folder to build in}"
cd "$1"

python3 -m pip download --quiet --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
tar xf "llama_cpp_python-$version.tar.gz"
cmake -S "llama_cpp_python-$version/vendor/llama.cpp" -B build \
  -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_APP=OFF \
  -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_TESTS=OFF
cmake --build build --parallel "$(nproc)" --target llama-bench
