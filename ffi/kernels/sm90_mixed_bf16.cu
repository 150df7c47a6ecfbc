#include "kernels/sm90_mixed.cuh"

template const void* jaxgemm::sm90_mixed_entry<jaxgemm::DType::kBF16>(const KernelSpec&);
