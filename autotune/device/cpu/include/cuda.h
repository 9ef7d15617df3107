// A kernel may ask for the version. The driver's functions are the host's.
#define CUDA_VERSION CUDART_VERSION
