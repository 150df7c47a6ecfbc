// The epilogue of int32 sums, in pairs as ElementEpilogue takes them.
#pragma once

#include "blocks/element_epilogue.cuh"

namespace jaxgemm {

// An int32 result stays in integers, which wrap. Any other goes on in f32.
template <int kValues, class Locate>
__device__ __forceinline__ void finish_integers(const EpilogueParams& params,
                                                const OuterIndex& outer, Locate locate,
                                                const uint32_t (&sums)[kValues]) {
  if (params.d_type != DType::kI32) {
    float values[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = static_cast<int32_t>(sums[i]);
    return ElementEpilogue<kValues / 2, Locate>(params, outer, params.combination(outer), locate)
        .finish(values);
  }
  const IntegerCombination linear{params.alpha.bits_at(params.alpha_outer.offset(outer)),
                                  params.beta.bits_at(params.beta_outer.offset(outer))};
  const auto store_all = [&](auto term) JAXGEMM_INLINE {
    for_constants<kValues>([&](auto i) JAXGEMM_INLINE {
      const uint32_t row = locate(i / 2).row, column = locate(i / 2).column + i % 2;
      if (row >= params.m() || column >= params.n()) return;
      ptx::global_pointer<int32_t>(params.d.row(outer, row))[column] = linear(
          sums[i], term(params.bias, row, column), term(params.c, row, column), params.activation);
    });
  };
  if (params.only_scales)
    return store_all([](const AddendParams&, uint32_t, uint32_t) { return 0u; });
  store_all([&](const AddendParams& addend, uint32_t row, uint32_t column) {
    const uintptr_t address = addend.tensor.address + 4 * addend.index(outer, row, column);
    return ptx::load_word_if(addend.tensor.present, address);
  });
}

}  // namespace jaxgemm
