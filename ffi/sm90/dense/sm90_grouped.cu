#include "sm90/dense/kernel.cuh"

template const void* jaxgemm::sm90_dense_entry<jaxgemm::DType::kBF16, true>(const KernelSpec&);
template const void* jaxgemm::sm90_dense_entry<jaxgemm::DType::kF16, true>(const KernelSpec&);
