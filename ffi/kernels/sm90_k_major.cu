#include <utility>

#include "kernels/sm90_k_major.cuh"
#include "kernels/sm90_k_major.h"

namespace jaxgemm {

const void* sm90_k_major_entry(const KernelSpec& kernel) {
  return [&]<int... kInstances>(std::integer_sequence<int, kInstances...>) {
    const void* entries[] = {reinterpret_cast<const void*>(&sm90_k_major<kInstances>)...};
    return entries[kernel.instance];
  }(std::make_integer_sequence<int, std::size(kKMajorInstances)>{});
}

}  // namespace jaxgemm
