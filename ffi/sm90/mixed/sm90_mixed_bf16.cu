#include "sm90/mixed/kernel.cuh"

template const void* jaxgemm::sm90_mixed_entry<jaxgemm::DType::kBF16>(const KernelSpec&);
