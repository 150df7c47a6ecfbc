// Passes over 8-bit and f32 operands of any layout and alignment. A block brings two panels at a
// time into shared memory, makes them K-major, and hands their 16-byte pieces to the pass's job.

#include "passes/panels.cuh"
#include "passes/passes.h"
#include "passes/terms.cuh"
#include "ptx/control.cuh"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

__device__ ptx::NamedBarrier block_barrier() { return {1, kGroupThreads}; }

constexpr int kPanels = 2, kRows = kPanels * kPanel;
// A thread has the same piece of every 16th row.
constexpr int kRowStep = kGroupThreads / kRowPieces, kOwnRows = kRows / kRowStep;

struct Repack {
  Rows from, to;
  int64_t span_bytes, row_bytes;
  bool is_k_major, is_aligned;
  LineNotes notes;
  uint32_t steps, block_steps;
  FastDivmod row_blocks, matrix_blocks;
  OuterIndexer outer;
};

struct RepackingParams {
  uint32_t starts[kMostCopies];  // the first block that works on each
  Repack operands[kMostCopies];
};

// A thread's rows, counted from 0 to kOwnRows.
struct OwnRows {
  const Repack& operand;
  uintptr_t matrix;
  LineNote* notes;
  uint32_t first, piece;

  __device__ uint32_t row(int i) const { return first + i * kRowStep; }
  __device__ bool has(int i) const { return row(i) < operand.to.count; }
  __device__ uintptr_t target(int i, uint32_t step) const {
    return matrix + row(i) * operand.to.pitch + uintptr_t{step} * kSwizzleBytes;
  }
  __device__ LineNote& note(int i) const { return notes[row(i)]; }
};

struct Copy {
  __device__ explicit Copy(const OwnRows&) {}

  __device__ void take(const OwnRows& rows, int i, uint32_t step, uint4 piece) {
    const uint32_t byte = rows.piece * kVectorBytes;
    if (rows.has(i) && int64_t{step} * kSwizzleBytes + byte < rows.operand.row_bytes)
      *ptx::global_pointer<uint4>(rows.target(i, step) + byte) = piece;
  }
  __device__ void finish(const OwnRows&, int) {}
};

struct Measure {
  Measures measures[kOwnRows];

  __device__ explicit Measure(const OwnRows&) {}

  __device__ void take(const OwnRows&, int i, uint32_t, uint4 piece) { measures[i].take(piece); }
  __device__ void finish(const OwnRows& rows, int i) {
    measures[i].add_to(rows.note(i), rows.has(i) && rows.piece == 0);
  }
};

struct Split {
  uint32_t largest[kOwnRows];

  __device__ explicit Split(const OwnRows& rows) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      largest[i] =
          ptx::load_word_if(rows.has(i), reinterpret_cast<uintptr_t>(&rows.note(i).largest));
  }

  __device__ void take(const OwnRows& rows, int i, uint32_t step, uint4 piece) {
    split_piece(piece, rows.piece, LineNote{largest[i]}.shift(), rows.has(i), rows.target(i, step),
                rows.note(i));
  }
  __device__ void finish(const OwnRows&, int) {}
};

template <int kElementBytes>
__device__ __forceinline__ void bring_panels(const Repack& operand, const OuterIndex& outer,
                                             uint32_t row, uint32_t step, uint32_t panels) {
  const auto reader = [&](int panel) {
    return PanelReader<kElementBytes>(operand.from, operand.is_k_major, operand.span_bytes, 0,
                                      outer, row + panel * kPanel,
                                      step * (kSwizzleBytes / kElementBytes));
  };
  if (operand.is_aligned) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      reader(panel).template copy_aligned<kGroupThreads>(panels + panel * kPanelBytes);
    ptx::copy_async_finish();
  } else {
#pragma unroll 1
    for (int panel = 0; panel < kPanels; ++panel)
      reader(panel).template copy_loose<kGroupThreads>(panels + panel * kPanelBytes,
                                                       [](uint32_t word) { return word; });
  }
  block_barrier().sync();
  if (operand.is_k_major) return;
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel)
    transpose_panel<kElementBytes>(panels + panel * kPanelBytes, threadIdx.x, block_barrier());
  block_barrier().sync();
}

template <int kElementBytes, class Job>
__global__ void __launch_bounds__(kGroupThreads, 5)
    repack(const __grid_constant__ RepackingParams params) {
  __shared__ __align__(1024) uint8_t memory[kPanels * kPanelBytes];
  const uint32_t panels = ptx::shared_address(memory);
  const int index = (blockIdx.x >= params.starts[1]) + (blockIdx.x >= params.starts[2]);
  // A copy in registers spares the many indexed loads of its fields.
  const Repack operand = params.operands[index];
  const auto [matrix, in_matrix] = operand.matrix_blocks(blockIdx.x - params.starts[index]);
  const auto [row_block, in_row] = operand.row_blocks(in_matrix);
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  const uint32_t row = threadIdx.x / kRowPieces, first_step = in_row * operand.block_steps;
  const OuterIndex outer = operand.outer.likely_first(matrix);
  const OwnRows rows{operand, operand.to.row(outer, 0), operand.notes.matrix(outer),
                     row_block * kRows + row, threadIdx.x % kRowPieces};
  Job job(rows);
#pragma unroll 1
  for (uint32_t step = first_step; step < min(first_step + operand.block_steps, operand.steps);
       ++step) {
    if (step > first_step) block_barrier().sync();
    bring_panels<kElementBytes>(operand, outer, row_block * kRows, step, panels);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      job.take(rows, i, step,
               ptx::load_shared<uint4>(panels + swizzled_piece(row + i * kRowStep, rows.piece)));
  }
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) job.finish(rows, i);
}

Repack make_repack(const MatrixView& from, const MatrixView& to, CopiedOperand operand,
                   uint32_t block_steps) {
  const Role role = operand.role;
  const Axis& free = from.free_axis(role);
  const bool is_k_major = from.major(role) == Major::kK;
  const uint32_t steps = from.inner_steps(), row_blocks = ceil_div(steps, block_steps);
  Repack repack{
      .from =
          is_k_major ? make_rows(from, role, from.k, free) : make_rows(from, role, free, from.k),
      .to = make_rows(to, role, to.k, to.free_axis(role)),
      .span_bytes = from.span_bytes(role),
      .row_bytes = from.k.size * bytes_of(from.tensors[role].dtype),
      .is_k_major = is_k_major,
      .is_aligned = alignment_class(from, role, is_k_major ? from.k : free) == kVectorBytes,
      .notes = {},
      .steps = steps,
      .block_steps = block_steps,
      .row_blocks = FastDivmod(row_blocks),
      .matrix_blocks = FastDivmod(row_blocks * ceil_div<int64_t>(free.size, kRows)),
      .outer = copied_matrices(from, role).indexer,
  };
  repack.from.address = from.tensors[role].address_of(operand.member);
  repack.to.address = to.tensors[role].address_of(operand.member);
  return repack;
}

LineNotes make_notes(const MatrixView& view, Role role, uintptr_t address) {
  LineNotes notes{
      reinterpret_cast<LineNote*>(address), {}, static_cast<uint32_t>(view.free_axis(role).size)};
  int64_t stride = notes.count;
  for (size_t i = 0; i < view.batch.size(); ++i) {
    if (view.batch[i].stride[role] == 0) continue;
    notes.outer.stride[i] = stride;
    stride *= view.batch[i].size;
  }
  return notes;
}

template <int kElementBytes, class Job>
void launch_pass(const MatrixView& from, const MatrixView& to, const SplitParams& split,
                 uint32_t block_steps, bool starts_early, cudaStream_t stream) {
  RepackingParams params{};
  uint32_t blocks = 0;
  for (int i = 0; i < kMostCopies; ++i) {
    const CopiedOperand operand(i);
    params.starts[i] = blocks;
    if (!operand.moves(from, to)) continue;
    Repack& repack = params.operands[i] = make_repack(from, to, operand, block_steps);
    repack.notes = operand.role == kA ? split.a : split.b;
    blocks += repack.matrix_blocks.divisor() * copied_matrices(from, operand.role).count;
  }
  launch_kernel(reinterpret_cast<const void*>(&repack<kElementBytes, Job>), &params,
                {.blocks = blocks, .threads = kGroupThreads, .starts_early = starts_early}, stream);
}

void clear(uintptr_t begin, uintptr_t end, cudaStream_t stream) {
  check_cuda(cudaMemsetAsync(reinterpret_cast<void*>(begin), 0, end - begin, stream),
             "clear a buffer");
}

// Of each operand that moves. Its notes must be zeros.
void measure_and_split(const MatrixView& from, const MatrixView& to, const SplitParams& split,
                       cudaStream_t stream) {
  // Longer blocks need fewer atomics, but there must be enough of them to fill the GPU.
  constexpr int64_t kBlocks = 4096, kMostSteps = 16;
  const auto moved = [&](Role role) {
    return CopiedOperand(role).moves(from, to) * from.bytes(role);
  };
  const int64_t steps = (moved(kA) + moved(kB)) / (kPanels * kPanelBytes);
  launch_pass<4, Measure>(from, to, split, std::clamp<int64_t>(steps / kBlocks, 1, kMostSteps),
                          false, stream);
  launch_pass<4, Split>(from, to, split, 1, true, stream);
}

LineNotes presplit_notes(const MatrixView& terms, Role role) {
  return make_notes(terms, role, terms.tensors[role].address + PresplitLayout(terms, role).notes);
}

}  // namespace

PresplitLayout::PresplitLayout(const MatrixView& terms, Role role) {
  constexpr int64_t kUnit = WorkspaceLayout::kAlignment;
  const int64_t lines = terms.bytes(role) / sizeof(float) / terms.k.size;
  notes = round_up<int64_t>(terms.span_bytes(role), kUnit);
  tail = notes + lines * sizeof(LineNote);
  bytes = round_up<int64_t>(tail + 1, kUnit);
}

void launch_repacking(const MatrixView& from, const Launch& launch) {
  const auto pass = multiplies_bytes(from.tensors) ? launch_pass<1, Copy> : launch_pass<4, Copy>;
  pass(from, launch.input, {}, 1, true, launch.stream);
}

SplitParams make_split_params(const Launch& launch) {
  const auto notes = [&](Role role) {
    if (!launch.plan.workspace.has_copy(role)) return presplit_notes(launch.input, role);
    return make_notes(launch.input, role, launch.address_of(WorkspaceLayout::notes_of(role)));
  };
  return {notes(kA), notes(kB),
          TileFlags::of(launch.input, launch.address_of(WorkspaceLayout::kFlags))};
}

void launch_splitting(const MatrixView& view, const Launch& launch) {
  MatrixView from = view;
  for (Role role : {kA, kB}) {
    if (!launch.plan.workspace.has_copy(role)) from.tensors[role] = launch.input.tensors[role];
  }
  if (has_short_lines(view, launch.plan.workspace.copied_bytes()))
    return launch_short_splitting(from, launch.input, make_split_params(launch), launch.stream);
  // The notes and the flags.
  clear(launch.address_of(WorkspaceLayout::kNotesOfA),
        launch.address_of(WorkspaceLayout::kPartials), launch.stream);
  measure_and_split(from, launch.input, make_split_params(launch), launch.stream);
}

void launch_presplitting(const MatrixView& view, const MatrixView& terms, Role role,
                         cudaStream_t stream) {
  const uintptr_t first = terms.tensors[role].address;
  const PresplitLayout layout(terms, role);
  SplitParams split{};
  (role == kA ? split.a : split.b) = presplit_notes(terms, role);
  clear(first + layout.notes, first + layout.tail, stream);
  measure_and_split(view, terms, split, stream);
  // This comes last since the passes let the next kernel start early, which must not be XLA's.
  clear(first + layout.tail, first + layout.bytes, stream);
}

void load_repacking() {
  for (auto kernel : {repack<1, Copy>, repack<4, Copy>, repack<4, Measure>, repack<4, Split>})
    load_kernel(reinterpret_cast<const void*>(kernel));
  load_short_splitting();
}

}  // namespace jaxgemm
