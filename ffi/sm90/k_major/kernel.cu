#include <utility>

#include "sm90/k_major/kernel.cuh"
#include "sm90/k_major/kernel.h"

namespace jaxgemm {
namespace {

template <int kInstance>
const void* entry_of() {
  if constexpr (kKMajorTile<kInstance>.swaps_operands) {
    return reinterpret_cast<const void*>(&sm90_swapped);
  } else {
    return reinterpret_cast<const void*>(&sm90_k_major<kInstance>);
  }
}

}  // namespace

const void* sm90_k_major_entry(const KernelSpec& kernel) {
  return [&]<int... kInstances>(std::integer_sequence<int, kInstances...>) {
    const void* entries[] = {entry_of<kInstances>()...};
    return entries[kernel.instance];
  }(std::make_integer_sequence<int, std::size(kKMajorInstances)>{});
}

}  // namespace jaxgemm
