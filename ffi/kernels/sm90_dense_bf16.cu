#include "kernels/sm90_dense.cuh"

template const void* jaxgemm::sm90_dense_entry<jaxgemm::DType::kBF16, false>(const KernelSpec&);
