#!/bin/sh
# rebuild_cpu.sh PREFIX: compile ggml's CPU backend for this processor, in place of conda-forge's.
# That one is built for the oldest x86-64, without AVX, and hands prompts to BLAS. The quantizer stays conda-forge's.
set -eu
prefix=$1
cmake -S "$prefix/src" -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON \
    -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON '-DCMAKE_INSTALL_RPATH=$ORIGIN' \
    -DGGML_NATIVE=ON -DGGML_OPENMP=OFF -DGGML_CCACHE=OFF -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF
cmake --build build --target ggml -j "$JOBS"
for library in libggml.so.0 libggml-cpu.so.0; do
    rm "$prefix/lib/$library"
    cp -L "build/bin/$library" "$prefix/lib/"
done
