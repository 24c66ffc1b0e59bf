"""All that touches TensorRT. It runs as a program of its own, in the Python that the bindings were compiled for.

That is 3.6 in NVIDIA's 20.03 image, too old for the harness. So this folder keeps to 3.6 and its standard library.
"""
