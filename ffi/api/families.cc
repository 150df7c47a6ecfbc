#include "api/dispatch.h"
#include "reference/family.h"

namespace jaxgemm {

// Each is in its folder's family.cc.
std::remove_pointer_t<Family> dense_family, mixed_family, k_major_family, register_family,
    conv_family, direct_family, portable_family;

const Kernels& kernels_for(Kind kind) {
  const auto list = [](Kind kind) {
    Kernels kernels;
    for (Family family : {dense_family, mixed_family, k_major_family, register_family, conv_family,
                          direct_family, portable_family, reference_family})
      std::ranges::move(family(kind), std::back_inserter(kernels));
    // Of plans that cost the same the planner takes the first, so the plainest kernels lead.
    if (kind != Kind::kConvolution) std::ranges::stable_sort(kernels, {}, &Kernel::remedy);
    return kernels;
  };
  static const Kernels kernels[] = {list(Kind::kPlain), list(Kind::kGrouped),
                                    list(Kind::kConvolution)};
  return kernels[static_cast<int>(kind)];
}

}  // namespace jaxgemm
