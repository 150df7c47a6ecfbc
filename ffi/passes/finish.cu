// The finish pass: adds the slices' sums in their order, if there are several, and then runs the
// epilogue. It has every op.
#include "device/thread_index.cuh"
#include "epilogue/elements.cuh"
#include "passes/passes.h"
#include "ptx/control.cuh"
#include "runtime/gpu.h"
#include "schedule/stream_order.h"

namespace jaxgemm {
namespace {

constexpr int kThreads = 64;
constexpr int kQuad = 4;  // neighbouring sums that a thread takes

struct FinishParams {
  EpilogueParams epilogue;
  const float4* partials;  // [gate or up][slices][quads]
  uint32_t slices, quads;
  FastDivmod row_quads, matrix_rows;
  // Streamed tiles lie along the narrow operand's free axis, and differ in their counts of slices.
  bool is_streamed, streams_columns;
  StreamOrder stream;
  DType gate_type;  // slices round the gate if their kernel would
};

template <class Value, int kMembers>
__device__ __forceinline__ void add_slices(const FinishParams& params, uint32_t quad, uint32_t left,
                                           Value (&sums)[kMembers][kQuad]) {
  for (auto& member : sums) {
    for (Value& sum : member) sum = kEmptySum;  // which is 0 as an integer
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
      for (int i = 0; i < length * kMembers; ++i) {
        const auto [x, y, z, w] = slices[i / kMembers][i % kMembers];
        Value* own = sums[i % kMembers];
        own[0] += same_bits<Value>(x), own[1] += same_bits<Value>(y);
        own[2] += same_bits<Value>(z), own[3] += same_bits<Value>(w);
      }
    }
  };
  add_runs(Constant<32 / kMembers>{});
  add_runs(Constant<8>{});
  add_runs(Constant<3>{});
  add_runs(Constant<1>{});
}

// A quad of the gate's sums, beside up's.
struct GatedQuad : Run<float, kQuad> {
  static constexpr bool kHoldsUp = true;

  const Run<float, kQuad> up;
  const float (&ups)[kQuad];
  DType gate_type;

  __device__ void multiply_by_up() {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) values_[i] = rounded(gate_type, values_[i]) * ups[i];
  }

  __device__ void store(bool saving) const {
    Run::store(saving);
    if (saving) up.store(true);
  }
};

template <class Value, EpilogueLevel kLevel, bool kGated = false>
__global__ void __launch_bounds__(kThreads, 1) finish(const __grid_constant__ FinishParams params) {
  const uint32_t quad = blockIdx.x * kThreads + threadIdx.x;
  const auto [flat_row, in_row] = params.row_quads(quad);
  const auto [batch, row] = params.matrix_rows(flat_row);
  touch_params(params);
  if (quad >= params.quads) return;
  ptx::wait_for_previous_kernel();
  const EpilogueParams& epilogue = params.epilogue;
  const PairPosition start{row, in_row * kQuad};
  const OuterIndex outer = epilogue.outer(batch);
  const Coefficients coefficients = epilogue.coefficients(outer);
  const uint32_t slices = params.is_streamed
                              ? params.stream.slices(params.streams_columns ? start.column : row)
                              : params.slices;
  Value sums[1 + kGated][kQuad];
  add_slices(params, quad, slices, sums);
  if constexpr (kGated) {
    GatedQuad both{{epilogue, outer, start, sums[0]},
                   {epilogue, outer, start, sums[1], 1},
                   sums[1],
                   params.gate_type};
    epilogue.run<kLevel>(both, coefficients);
  } else {
    finish_run<kLevel>(epilogue, outer, coefficients, start, sums[0]);
  }
}

constexpr auto kOfIntegers = finish<uint32_t, EpilogueLevel::kFinishing>,
               kGated = finish<float, EpilogueLevel::kFinishing, true>,
               kScaled = finish<float, EpilogueLevel::kScaled>,
               kWhole = finish<float, EpilogueLevel::kFinishing>;

}  // namespace

void launch_finish(const MatrixView& view, const Launch& launch) {
  const MatrixView& partials = launch.output;
  const KSplit& split = launch.plan.order.split;
  const int64_t row_quads = partials.n.size / kQuad, matrices = view.result_matrices();
  const bool is_streamed = split.reduction == Reduction::kStream;
  const Role narrow = narrow_role(view.tensors).value_or(kA);
  const FinishParams params{
      .epilogue = EpilogueParams(view),
      .partials = reinterpret_cast<const float4*>(partials.tensors[kD].address),
      .slices = static_cast<uint32_t>(extent(partials.batch) / matrices),
      .quads = static_cast<uint32_t>(matrices * view.m.size * row_quads),
      .row_quads = FastDivmod(row_quads),
      .matrix_rows = FastDivmod(view.m.size),
      .is_streamed = is_streamed,
      .streams_columns = narrow == kB,
      .stream = is_streamed ? StreamOrder(view.free_axis(narrow).size, split) : StreamOrder{},
      .gate_type = launch.plan.kernel->has_gate_beside_up ? DType::kF32 : view.tensors[kD].dtype,
  };
  const auto kernel = multiplies_integers(view.tensors) ? kOfIntegers
                      : view.gated                      ? kGated
                      : params.epilogue.only_scales()   ? kScaled
                                                        : kWhole;
  launch_kernel(reinterpret_cast<const void*>(kernel), &params,
                {.blocks = ceil_div<uint32_t>(params.quads, kThreads),
                 .threads = kThreads,
                 .starts_early = true},
                launch.stream);
}

void load_finish() {
  for (auto kernel : {kOfIntegers, kGated, kScaled, kWhole})
    load_kernel(reinterpret_cast<const void*>(kernel));
}

}  // namespace jaxgemm
