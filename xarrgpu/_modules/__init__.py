"""Users' kernels in CUDA C++ or OpenCL C, and the base class for algorithms made of them."""
