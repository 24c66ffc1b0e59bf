#!/bin/sh
# compile.sh [--cuda]: build the llama.cpp checkout in /src into /opt/toolchain, with its own converter.
set -eu
prefix=/opt/toolchain
cuda=OFF
[ "${1:-}" != --cuda ] || cuda=ON

# A compiler takes up to 2 GiB, and more of them than memory holds end in a kill with no message.
jobs=$(awk -v cores="$(nproc)" '/MemAvailable/ { n = int($2 / 2097152); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)

# CPU code is chosen at run time, so the image runs on other machines. libcuda comes with the host's driver.
cmake -S /src -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON \
    -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined \
    -DGGML_NATIVE=OFF -DGGML_BACKEND_DL=ON -DGGML_CPU_ALL_VARIANTS=ON -DGGML_CUDA=$cuda \
    -DLLAMA_CURL=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
    -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_COMMIT="$(cut -c1-12 /src/COMMIT)"
cmake --build /build -j "$jobs" --target llama-quantize llama-imatrix llama-perplexity llama-server

mkdir -p $prefix/src
cp -a /build/bin $prefix/
for part in COMMIT convert_hf_to_gguf.py conversion gguf-py models; do
    [ ! -e /src/$part ] || cp -a /src/$part $prefix/src/
done
if [ $cuda = ON ]; then
    cp -a /usr/local/cuda/lib64/libcudart.so* /usr/local/cuda/lib64/libcublas*.so* $prefix/bin/
fi
