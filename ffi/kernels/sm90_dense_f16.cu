#include "kernels/sm90_dense.cuh"

template const void* jaxgemm::sm90_dense_entry<jaxgemm::DType::kF16, false>(const KernelSpec&);
