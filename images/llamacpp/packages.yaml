conda:
  llamacpp/locks/b9222: [llama.cpp ==9222]
  llamacpp/locks/compilers: [gxx, sysroot_linux-64 2.28.*, cmake, ninja]
