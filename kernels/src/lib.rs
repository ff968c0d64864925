//! The CUDA kernels, and a small safe layer over the driver.
