#include "portable/kernel.cuh"

template const void* jaxgemm::threadblock_entry<jaxgemm::Unit::kSm75Mma>(int);
