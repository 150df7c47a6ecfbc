#include "api/families.h"

#include <algorithm>

#include "reference/family.h"

namespace jaxgemm {

// Each is in its folder's family.cc.
std::remove_pointer_t<Family> dense_family, mixed_family, k_major_family, conv_family,
    direct_family, portable_family;

namespace {

constexpr Family kFamilies[] = {dense_family,  mixed_family,    k_major_family,  conv_family,
                                direct_family, portable_family, reference_family};

Kernels list_kernels(Kind kind) {
  Kernels kernels;
  for (Family family : kFamilies) std::ranges::move(family(kind), std::back_inserter(kernels));
  // Of plans that cost the same the planner takes the first, so the plainest kernels lead.
  if (kind != Kind::kConvolution) std::ranges::stable_sort(kernels, {}, &Kernel::remedy);
  return kernels;
}

}  // namespace

const Kernels& kernels_for(Kind kind) {
  static const Kernels kernels[] = {list_kernels(Kind::kPlain), list_kernels(Kind::kGrouped),
                                    list_kernels(Kind::kConvolution)};
  return kernels[static_cast<int>(kind)];
}

}  // namespace jaxgemm
