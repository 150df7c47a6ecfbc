// Split-K's second kernel: adds the partial sums in the order of their slices, then the epilogue.
#include "api/launch.h"
#include "device/thread_index.cuh"
#include "epilogue/run_epilogue.cuh"
#include "passes/add_slice.cuh"
#include "ptx/control.cuh"
#include "runtime/launch_kernel.h"
#include "runtime/params_builder.h"
#include "schedule/stream_order.h"

namespace jaxgemm {
namespace {

constexpr int kThreads = 64;
constexpr int kQuad = 4;  // neighbouring sums that a thread takes

struct SliceSumParams {
  EpilogueParams epilogue;
  const float4* partials;  // [gate or up][slices][quads]
  uint32_t slices, quads;
  FastDivmod row_quads, matrix_rows;
  // Streamed tiles lie along the narrow operand's free axis, and differ in their counts of slices.
  bool is_streamed, streams_columns;
  StreamOrder stream;
  DType gate_type;  // slices round the gate if their kernel would
};

template <int kMembers>
__device__ __forceinline__ void add_slices(const SliceSumParams& params, uint32_t quad,
                                           uint32_t left, float (&sums)[kMembers][kQuad]) {
  for (auto& member : sums) {
    for (float& sum : member) sum = kEmptySum;
  }
  const float4* next = params.partials + quad;
  // In runs whose loads are all under way together.
  const auto add_runs = [&](auto length) {
#pragma unroll 1
    for (; left >= length; left -= length) {
      float4 slices[length][kMembers];
#pragma unroll
      for (int i = 0; i < length; ++i, next += params.quads) {
#pragma unroll
        for (int j = 0; j < kMembers; ++j)
          slices[i][j] = __ldcg(next + size_t(j) * params.slices * params.quads);
      }
#pragma unroll
      for (int i = 0; i < length * kMembers; ++i)
        add_slice(sums[i % kMembers], slices[i / kMembers][i % kMembers]);
    }
  };
  add_runs(Constant<32 / kMembers>{});
  add_runs(Constant<8>{});
  add_runs(Constant<3>{});
  add_runs(Constant<1>{});
}

template <bool kGated, bool kIsPlain>
__global__ void __launch_bounds__(kThreads, 1)
    sum_slices(const __grid_constant__ SliceSumParams params) {
  const uint32_t quad = blockIdx.x * kThreads + threadIdx.x;
  const auto [flat_row, in_row] = params.row_quads(quad);
  const auto [batch, row] = params.matrix_rows(flat_row);
  touch_params(params);
  if (quad >= params.quads) return;
  ptx::wait_for_previous_kernel();
  const auto locate = [&](int pair) { return PairPosition{row, in_row * kQuad + 2 * pair}; };
  const OuterIndex outer = params.epilogue.outer(batch);
  const ElementEpilogue<2, decltype(locate), kIsPlain> epilogue(
      params.epilogue, outer, params.epilogue.combination(outer), locate);
  const uint32_t slices = params.is_streamed
                              ? params.stream.slices(params.streams_columns ? in_row * kQuad : row)
                              : params.slices;
  float sums[1 + kGated][kQuad];
  add_slices(params, quad, slices, sums);
  if constexpr (kGated) {
    epilogue.combine(sums[0], 0);
    epilogue.combine(sums[1], 1);
    activate(params.epilogue.activation, sums[0]);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[0][i] = rounded(params.gate_type, sums[0][i]) * sums[1][i];
    epilogue.write(sums[0]);
  } else {
    epilogue.finish(sums[0]);
  }
}

__global__ void __launch_bounds__(kThreads, 1)
    sum_integer_slices(const __grid_constant__ SliceSumParams params) {
  const uint32_t quad = blockIdx.x * kThreads + threadIdx.x;
  const auto [flat_row, in_row] = params.row_quads(quad);
  const auto [batch, row] = params.matrix_rows(flat_row);
  if (quad >= params.quads) return;
  ptx::wait_for_previous_kernel();
  const uint4* next = reinterpret_cast<const uint4*>(params.partials) + quad;
  uint32_t sums[kQuad] = {};
  for (uint32_t slice = 0; slice < params.slices; ++slice, next += params.quads) {
    const uint4 terms = __ldcg(next);
    sums[0] += terms.x, sums[1] += terms.y, sums[2] += terms.z, sums[3] += terms.w;
  }
  RunEpilogue<kQuad>(params.epilogue, params.epilogue.outer(batch))
      .finish({row, in_row * kQuad}, sums, 0);
}

}  // namespace

void launch_slice_sum(const Plan& plan, const MatrixView& partials, const MatrixView& view,
                      cudaStream_t stream) {
  const KSplit& split = plan.order.split;
  const int64_t row_quads = partials.n.size / kQuad, matrices = extent(view.batch);
  const bool is_streamed = split.reduction == Reduction::kStream;
  const Role narrow = narrow_role(view.tensors).value_or(kA);
  const SliceSumParams params{
      .epilogue = make_epilogue_params(view),
      .partials = reinterpret_cast<const float4*>(partials.tensors[kD].address),
      .slices = static_cast<uint32_t>(extent(partials.batch) / matrices),
      .quads = static_cast<uint32_t>(matrices * view.m.size * row_quads),
      .row_quads = FastDivmod(row_quads),
      .matrix_rows = FastDivmod(view.m.size),
      .is_streamed = is_streamed,
      .streams_columns = narrow == kB,
      .stream = is_streamed ? StreamOrder(view.free_axis(narrow).size, split) : StreamOrder{},
      .gate_type = plan.kernel->family != Family::kWgmma ? view.tensors[kD].dtype : DType::kF32,
  };
  const auto kernel = multiplies_integers(view.tensors) ? sum_integer_slices
                      : view.gated                      ? sum_slices<true, false>
                      : view.only_scales()              ? sum_slices<false, true>
                                                        : sum_slices<false, false>;
  launch_kernel(reinterpret_cast<const void*>(kernel), &params,
                {.blocks = static_cast<int>(ceil_div<uint32_t>(params.quads, kThreads)),
                 .threads = kThreads,
                 .starts_early = true},
                stream);
}

void load_slice_sums() {
  for (auto kernel : {sum_integer_slices, sum_slices<true, false>, sum_slices<false, true>,
                      sum_slices<false, false>})
    load_kernel(reinterpret_cast<const void*>(kernel));
}

}  // namespace jaxgemm
