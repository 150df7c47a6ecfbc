#include "sm90/dense/kernel.cuh"

template const void* jaxgemm::sm90_dense_entry<jaxgemm::DType::kBF16, false>(const KernelSpec&);
