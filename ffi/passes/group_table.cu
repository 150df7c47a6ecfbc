// Turns the sizes into a grouped product's table, and finishes the result's rows that are in no
// group, whose sums are zero. Every block adds up all the sizes, and then takes its share of the
// entries and of those rows.
#include <cub/block/block_scan.cuh>

#include "epilogue/elements.cuh"
#include "passes/passes.h"
#include "ptx/control.cuh"
#include "runtime/gpu.h"
#include "schedule/grouped_order.h"

namespace jaxgemm {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLeastBytesOfABlock = 64 << 10;

struct GroupTableParams {
  Grouping grouping;
  FastDivmod all_groups;
  uint32_t strip_rows;
  GroupTable* table;
  EpilogueParams epilogue;
};

// Of the sizes so far in the latest segment.
struct SizeSum {
  uint32_t segment, rows;
};

__device__ void clear(uintptr_t begin, uintptr_t end, uintptr_t thread) {
  const uintptr_t first = min_of(round_up<uintptr_t>(begin, kVectorBytes), end),
                  last = max(first, end / kVectorBytes * kVectorBytes);
  for (uintptr_t at = first + thread * kVectorBytes; at < last;
       at += gridDim.x * kThreads * kVectorBytes)
    *ptx::global_pointer<uint4>(at) = {};
  ptx::store_global_if(begin + 2 * thread < first, begin + 2 * thread, uint16_t{});
  ptx::store_global_if(last + 2 * thread < end, last + 2 * thread, uint16_t{});
}

// The blocks take it in turns, from one that `turn` picks, so that short gaps are shared out too.
template <bool kIsBare>
__device__ void finish_gap(const EpilogueParams& epilogue, Span rows, uint32_t turn) {
  constexpr uint32_t kRun = 8;
  const uint32_t thread = (blockIdx.x + turn) % gridDim.x * kThreads + threadIdx.x;
  if (kIsBare) {
    // The pitch of a single row is 0.
    const uint64_t row_bytes = uint64_t{epilogue.n()} * bytes_of(epilogue.d_type);
    return clear(epilogue.d.address + rows.begin * row_bytes,
                 epilogue.d.address + rows.end * row_bytes, thread);
  }
  const uint64_t row_runs = ceil_div(epilogue.n(), kRun);
  for (uint64_t run = thread; run < rows.length() * row_runs; run += gridDim.x * kThreads) {
    uint32_t sums[kRun] = {};
    const PairPosition start{static_cast<uint32_t>(rows.begin + run / row_runs),
                             static_cast<uint32_t>(run % row_runs * kRun)};
    finish_run<EpilogueLevel::kFused>(epilogue, {}, epilogue.coefficients({}), start, sums);
  }
}

__device__ GroupEntry* unsorted_entries(const GroupTableParams& params) {
  return params.table->entries() + params.grouping.batch * params.grouping.groups;
}

// By powers of two, so that no deep tile starts last. The order changes no result.
__device__ void put_deepest_first(const GroupTableParams& params) {
  constexpr int kClasses = 33;
  __shared__ uint32_t counts[kClasses], starts[kClasses];
  const Grouping& grouping = params.grouping;
  const auto for_each_matrix = [&](auto visit) {
    __syncthreads();
    for (uint32_t matrix = threadIdx.x; matrix < grouping.batch * grouping.groups;
         matrix += kThreads) {
      const Span rows =
          grouping.lacks_size(matrix) ? Span{} : unsorted_entries(params)[matrix].rows;
      visit(GroupEntry{rows, matrix}, __clz(rows.length()));
    }
  };
  if (threadIdx.x < kClasses) counts[threadIdx.x] = 0;
  for_each_matrix([&](GroupEntry, int size_class) { atomicAdd(&counts[size_class], 1); });
  __syncthreads();
  if (threadIdx.x < kClasses) {
    uint32_t start = 0;
#pragma unroll
    for (int i = 0; i < kClasses; ++i) start += i < threadIdx.x ? counts[i] : 0;
    starts[threadIdx.x] = start;
  }
  for_each_matrix([&](GroupEntry entry, int size_class) {
    params.table->entries()[atomicAdd(&starts[size_class], 1)] = entry;
  });
}

template <bool kIsBare>
__global__ void __launch_bounds__(kThreads, 1)
    make_group_table(const __grid_constant__ GroupTableParams params) {
  using SizeScan = cub::BlockScan<SizeSum, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  using StripScan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ SizeScan::TempStorage size_storage;
  __shared__ StripScan::TempStorage strip_storage;
  __shared__ Span gaps[2 * kThreads];
  __shared__ uint32_t gap_count;

  ptx::let_next_kernel_start();
  const Grouping& grouping = params.grouping;
  GroupEntry* const entries = params.table->entries();
  const auto add = [&](SizeSum x, SizeSum y) {
    return x.segment == y.segment ? SizeSum{y.segment, grouping.add_sizes(x.rows, y.rows)} : y;
  };
  const uint32_t count = grouping.batch * grouping.all_groups;
  SizeSum sizes_so_far{};
  uint32_t strips_so_far = 0;
  for (uint32_t first = 0; first < count; first += kThreads) {
    if (first > 0) __syncthreads();
    if (threadIdx.x == 0) gap_count = 0;
    const auto [segment, index] = params.all_groups(first + threadIdx.x);
    const bool exists = segment < grouping.batch;
    SizeSum before, all_sizes;
    SizeScan(size_storage)
        .ExclusiveScan(SizeSum{segment, exists ? grouping.size(segment, index) : 0}, before,
                       sizes_so_far, add, all_sizes);
    sizes_so_far = add(sizes_so_far, all_sizes);
    const Group group =
        exists ? grouping.group(segment, index, index > 0 ? before.rows : 0) : Group{};
    if (grouping.ragged == Ragged::kDepth) {
      if (group.is_computed) unsorted_entries(params)[group.matrix].rows = group.rows;
      continue;
    }

#pragma unroll
    for (const Span& gap : group.gaps) {
      if (gap.length() > 0) gaps[atomicAdd(&gap_count, 1)] = gap;
    }
    const Strips strips(group, params.strip_rows);
    uint32_t first_strip, all_strips;
    StripScan(strip_storage).ExclusiveSum(strips.count(), first_strip, all_strips);
    for (uint32_t strip = blockIdx.x; strip < strips.count(); strip += gridDim.x)
      entries[strips_so_far + first_strip + strip] = strips[strip];
    strips_so_far += all_strips;
    __syncthreads();
    for (uint32_t i = 0; i < gap_count; ++i)
      finish_gap<kIsBare>(params.epilogue, gaps[i], gaps[i].begin / grouping.segment_rows);
  }
  if (blockIdx.x + threadIdx.x == 0) *params.table = {strips_so_far, 0};
  if (grouping.ragged == Ragged::kDepth) put_deepest_first(params);
}

}  // namespace

void launch_group_table(const MatrixView& view, const Launch& launch) {
  const GroupTableParams params{
      .grouping = view.grouping,
      .all_groups = FastDivmod(view.grouping.all_groups),
      .strip_rows = static_cast<uint32_t>(launch.plan.kernel->strip_rows()),
      .table = reinterpret_cast<GroupTable*>(launch.address_of(WorkspaceLayout::kGroups)),
      .epilogue = EpilogueParams(launch.output),
  };
  const int64_t cleared = view.grouping.ragged == Ragged::kRows ? launch.output.bytes(kD) : 0;
  const int blocks =
      std::clamp<int64_t>(cleared / kLeastBytesOfABlock, 1, current_device().sm_count);
  const bool is_bare = params.epilogue.level == EpilogueLevel::kBare;
  launch_kernel(
      reinterpret_cast<const void*>(is_bare ? make_group_table<true> : make_group_table<false>),
      &params, {.blocks = blocks, .threads = kThreads}, launch.stream);
}

void load_group_table() {
  for (auto kernel : {make_group_table<true>, make_group_table<false>})
    load_kernel(reinterpret_cast<const void*>(kernel));
}

}  // namespace jaxgemm
