#include "sm90/mixed/kernel.cuh"

template const void* jaxgemm::sm90_mixed_entry<jaxgemm::DType::kF16>(const KernelSpec&);
