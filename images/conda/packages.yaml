# What each conda-forge lock is solved from (scripts/refresh_locks.py).
llamacpp/locks/b9222:
  platforms: [linux-64]
  specs: [llama.cpp ==9222 cpu_*]
