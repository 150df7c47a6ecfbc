// Rounds to fp8 with a scale for each block. A block stays in registers while its largest magnitude
// is found, so x is read once.
// Runs:  blocks along a row. A team of threads takes each, 32 elements a thread.
// Tiles: blocks of 128 rows. 256 threads take 128 x 128 elements, 8 columns of 8 rows each.
// Edges: absent elements count as zeros. Misaligned pieces move an element at a time.
#include <bit>
#include <climits>

#include "core/fast_divmod.h"
#include "passes/quantize.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

// The neighbouring elements that a thread holds between finding their scale and rounding them.

// A word of one f32 or two 16-bit floats. Magnitudes compare as integers, so NaN is the largest.
template <DType kType>
struct FloatWord {
  static constexpr int kCount = 32 / bits_of(kType);
  using Element = std::conditional_t<kCount == 1, uint32_t, uint16_t>;

  static __device__ float value(uint32_t word, int index) {
    if constexpr (kCount == 1) {
      return __uint_as_float(word);
    } else {
      const float2 pair = ptx::Pair<kType>::to_floats(word);
      return index ? pair.y : pair.x;
    }
  }

  // An infinity counts as zero.
  static __device__ uint32_t magnitudes(uint32_t word) {
    if constexpr (kCount == 1) {
      return fabsf(__uint_as_float(word)) == INFINITY ? 0 : word & 0x7FFFFFFF;
    } else {
      using Native = typename ptx::Pair<kType>::Native;
      const uint32_t infinities = kType == DType::kF16 ? 0x7C007C00 : 0x7F807F80;
      return word & 0x7FFF7FFF &
             __hneu2_mask(__habs2(reinterpret_cast<const Native&>(word)),
                          reinterpret_cast<const Native&>(infinities));
    }
  }

  static __device__ uint32_t larger(uint32_t x, uint32_t y) {
    return kCount == 1 ? max(x, y) : __vmaxu2(x, y);
  }

  // The word's largest in each of its places. Such words compare as whole integers too.
  static __device__ uint32_t levelled(uint32_t word) {
    return kCount == 1 ? word : larger(word, word << 16 | word >> 16);
  }
};

// `present` counts the elements from the piece's first to the array's edge, and may be any number.
// If kAligned, a piece is whole or absent, and both addresses suit vector accesses.
template <DType kType, int kCount, bool kAligned>
struct QuantizePiece {
  using Word = FloatWord<kType>;
  static constexpr int kWords = kCount / Word::kCount;
  static_assert(kCount == 8 || kCount == 16);

  uint32_t words[kWords];

  // Absent elements are zeros.
  __device__ void load(uintptr_t x, int64_t first, int present) {
    const auto* from = ptx::global_pointer<const typename Word::Element>(x) + first;
    if constexpr (kAligned) {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        const uint4 v = ptx::load_16_if(present > 0, x + first * bytes_of(kType) + 4 * i);
        words[i] = v.x, words[i + 1] = v.y, words[i + 2] = v.z, words[i + 3] = v.w;
      }
    } else {
      const auto element = [&](int i) -> uint32_t { return i < present ? from[i] : 0; };
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        words[i] = Word::kCount == 1 ? element(i) : element(2 * i) | element(2 * i + 1) << 16;
    }
  }

  // scale_of(i) is the Fp8Scale of element i, and mask_of(i) holds the code masks of 4i to 4i + 3.
  template <DType kCodeType, class ScaleOf, class MaskOf>
  __device__ void store_codes(uintptr_t codes, int64_t first, int present, ScaleOf scale_of,
                              MaskOf mask_of) const {
    if (present <= 0) return;
    const auto steps = [&](int i) {
      return scale_of(i).steps(Word::value(words[i / Word::kCount], i % Word::kCount));
    };
    const auto pair = [&](int i) { return fp8_pair(kCodeType, steps(i), steps(i + 1)); };
    uint32_t fours[kCount / 4];
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i)
      fours[i] = (pair(4 * i) | pair(4 * i + 2) << 16) & mask_of(i);
    uint8_t* to = ptx::global_pointer<uint8_t>(codes) + first;
    if constexpr (!kAligned) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i < present) to[i] = fours[i / 4] >> i % 4 * 8;
      }
    } else if constexpr (kCount == 8) {
      *reinterpret_cast<uint2*>(to) = {fours[0], fours[1]};
    } else {
      *reinterpret_cast<uint4*>(to) = {fours[0], fours[1], fours[2], fours[3]};
    }
  }
};

constexpr int kLanes = 32, kThreads = 256, kLargestTeam = 1024;
constexpr uint32_t kAllLanes = 0xFFFFFFFF;

// Pieces of 16 give a team of four 64 bytes of codes to store at once.
constexpr int kRunPiece = 16, kRunPieces = 2;
static_assert(kLargestTeam * kRunPieces * kRunPiece == kLongestQuantizedRun);

constexpr int kTilePiece = 8, kThreadsAcross = kQuantizedTile / kTilePiece;
constexpr int kThreadsDown = kThreads / kThreadsAcross, kTilePieces = kQuantizedTile / kThreadsDown;

struct RunParams : Quantization {
  int64_t runs, runs_in_row;
  int team;        // a power of two up to a warp, or else all of the block's whole warps
  int team_shift;  // threadIdx.x >> team_shift numbers the block's teams
};

struct TileParams : Quantization {
  FastDivmod tiles_across, tiles_down;
};

__device__ void with_code_type(const Quantization& p, auto body) {
  if (p.rounding.code_type == DType::kE4M3) {
    body.template operator()<DType::kE4M3>();
  } else {
    body.template operator()<DType::kE5M2>();
  }
}

__device__ uint32_t largest_of_team(uint32_t own, int team) {
  if (team <= kLanes) {
#pragma unroll 1
    for (int distance = 1; distance < team; distance *= 2)
      own = max(own, __shfl_xor_sync(kAllLanes, own, distance));
    return own;
  }
  __shared__ uint32_t of_warp[kLargestTeam / kLanes];
  const int lane = threadIdx.x % kLanes;
  own = __reduce_max_sync(kAllLanes, own);
  if (lane == 0) of_warp[threadIdx.x / kLanes] = own;
  __syncthreads();
  return __reduce_max_sync(kAllLanes, lane < team / kLanes ? of_warp[lane] : 0);
}

template <DType kType, bool kAligned>
__global__ void __launch_bounds__(kLargestTeam) quantize_runs(const __grid_constant__ RunParams p) {
  using Word = FloatWord<kType>;
  const int team_index = threadIdx.x >> p.team_shift, member = threadIdx.x - team_index * p.team;
  const int64_t run =
      int64_t{blockIdx.x} * (p.team > kLanes ? 1 : kThreads >> p.team_shift) + team_index;
  const int64_t row = p.runs_in_row == 1 ? run : run / p.runs_in_row;
  const int64_t column = (run - row * p.runs_in_row) * p.block_columns;
  const int length = run < p.runs ? min_of<int64_t>(p.block_columns, p.columns - column) : 0;
  const int64_t first = row * p.columns + column;
  const auto offset = [&](int i) { return (i * p.team + member) * kRunPiece; };

  QuantizePiece<kType, kRunPiece, kAligned> pieces[kRunPieces];
  ptx::wait_for_previous_kernel();
#pragma unroll
  for (int i = 0; i < kRunPieces; ++i) pieces[i].load(p.x, first + offset(i), length - offset(i));

  uint32_t largest = 0;
#pragma unroll
  for (const auto& piece : pieces) {
#pragma unroll
    for (uint32_t word : piece.words) largest = Word::larger(largest, Word::magnitudes(word));
  }
  largest = largest_of_team(Word::levelled(largest), p.team);
  const Fp8Scale scale = p.rounding.scale(Word::value(largest, 0));
  if (member == 0 && length > 0) ptx::global_pointer<float>(p.scales)[run] = scale.value;
  with_code_type(p, [&]<DType kCodeType>() {
#pragma unroll
    for (int i = 0; i < kRunPieces; ++i) {
      pieces[i].template store_codes<kCodeType>(
          p.codes, first + offset(i), length - offset(i), [&](int) { return scale; },
          [&](int) { return scale.code_mask() * 0x01010101u; });
    }
  });
}

template <DType kType, bool kAligned>
__global__ void __launch_bounds__(kThreads, is_16_bit(kType) && kAligned ? 4 : 2)
    quantize_tiles(const __grid_constant__ TileParams p) {
  using Word = FloatWord<kType>;
  using Piece = QuantizePiece<kType, kTilePiece, kAligned>;
  __shared__ __align__(16) uint32_t largest_of[kThreadsDown][kThreadsAcross * Piece::kWords];
  // Two spare scales put the rows in different banks.
  __shared__ __align__(16) Fp8Scale column_scales[kThreadsAcross][kTilePiece + 2];
  __shared__ __align__(8) uint8_t column_masks[kQuantizedTile];
  const bool is_square = p.block_columns > 1;
  const auto [band, tile_across] = p.tiles_across(blockIdx.x);
  const auto [matrix, tile_down] = p.tiles_down(band);
  const int64_t top = int64_t{tile_down} * kQuantizedTile;
  const int64_t left = int64_t{tile_across} * kQuantizedTile;
  const int height = min_of<int64_t>(kQuantizedTile, p.rows - top);
  const int width = min_of<int64_t>(kQuantizedTile, p.columns - left);
  const int down = threadIdx.x / kThreadsAcross, across = threadIdx.x % kThreadsAcross;
  const int64_t corner = (matrix * p.rows + top + down) * p.columns + left + across * kTilePiece;
  const auto first = [&](int i) { return corner + i * kThreadsDown * p.columns; };
  const auto present = [&](int i) {
    return down + i * kThreadsDown < height ? width - across * kTilePiece : 0;
  };

  Piece pieces[kTilePieces];
  ptx::wait_for_previous_kernel();
#pragma unroll
  for (int i = 0; i < kTilePieces; ++i) pieces[i].load(p.x, first(i), present(i));

  uint32_t largest[Piece::kWords] = {}, overall = 0;
#pragma unroll
  for (int w = 0; w < Piece::kWords; ++w) {
#pragma unroll
    for (const Piece& piece : pieces)
      largest[w] = Word::larger(largest[w], Word::magnitudes(piece.words[w]));
    overall = Word::larger(overall, largest[w]);
  }
  // A warp spans the tile's width, so this gives every column of a square the same scale.
  if (is_square) overall = __reduce_max_sync(kAllLanes, Word::levelled(overall));
#pragma unroll
  for (int w = 0; w < Piece::kWords; ++w)
    largest_of[down][across * Piece::kWords + w] = is_square ? overall : largest[w];
  __syncthreads();

  if (const int column = threadIdx.x; column < kQuantizedTile) {
    uint32_t word = 0;
#pragma unroll
    for (const auto& words : largest_of) word = Word::larger(word, words[column / Word::kCount]);
    const Fp8Scale scale = p.rounding.scale(Word::value(word, column % Word::kCount));
    column_scales[column / kTilePiece][column % kTilePiece] = scale;
    column_masks[column] = scale.code_mask();
    const int64_t index = is_square ? blockIdx.x : band * p.columns + left + column;
    if (column < (is_square ? 1 : width)) ptx::global_pointer<float>(p.scales)[index] = scale.value;
  }
  __syncthreads();

  Fp8Scale scales[kTilePiece];
#pragma unroll
  for (int j = 0; j < kTilePiece; ++j) scales[j] = column_scales[across][j];
  const uint2 masks = reinterpret_cast<const uint2*>(column_masks)[across];
  with_code_type(p, [&]<DType kCodeType>() {
#pragma unroll
    for (int i = 0; i < kTilePieces; ++i) {
      pieces[i].template store_codes<kCodeType>(
          p.codes, first(i), present(i), [&](int j) { return scales[j]; },
          [&](int j) { return j ? masks.y : masks.x; });
    }
  });
}

struct Instances {
  void (*runs)(RunParams);
  void (*tiles)(TileParams);
};

template <DType kType>
Instances instances_of(bool aligned) {
  return aligned ? Instances{quantize_runs<kType, true>, quantize_tiles<kType, true>}
                 : Instances{quantize_runs<kType, false>, quantize_tiles<kType, false>};
}

Instances instances_of(DType dtype, bool aligned) {
  if (dtype == DType::kF32) return instances_of<DType::kF32>(aligned);
  return dtype == DType::kF16 ? instances_of<DType::kF16>(aligned)
                              : instances_of<DType::kBF16>(aligned);
}

Instances instances_for(const Quantization& problem, int piece) {
  const bool aligned = problem.x % sizeof(uint4) == 0 && problem.codes % piece == 0 &&
                       problem.columns % piece == 0 &&
                       (problem.block_rows > 1 || problem.block_columns % piece == 0);
  return instances_of(problem.dtype, aligned);
}

template <class Params>
void launch(void (*kernel)(Params), const Params& params, int64_t blocks, int threads,
            cudaStream_t stream) {
  if (blocks > INT_MAX) refuse("x needs ", blocks, " thread blocks, but the limit is ", INT_MAX);
  launch_kernel(reinterpret_cast<const void*>(kernel), &params,
                {.blocks = blocks, .threads = threads, .starts_early = true}, stream);
}

void launch_runs(const Quantization& problem, cudaStream_t stream) {
  RunParams params{problem};
  params.block_columns = min_of<int64_t>(problem.block_columns, problem.columns);
  params.runs_in_row = ceil_div<int64_t>(problem.columns, params.block_columns);
  params.runs = problem.matrices * problem.rows * params.runs_in_row;
  if (problem.columns % params.block_columns == 0) {  // as rows of one run, they need no division
    params.columns = params.block_columns;
    params.runs_in_row = 1;
  }
  const unsigned needed = ceil_div(params.block_columns, kRunPieces * kRunPiece);
  const bool shares_block = needed <= kLanes;
  params.team = shares_block ? std::bit_ceil(needed) : round_up<int>(needed, kLanes);
  params.team_shift = std::countr_zero(std::bit_ceil(needed));
  const int threads = shares_block ? kThreads : params.team;
  launch(instances_for(params, kRunPiece).runs, params,
         ceil_div<int64_t>(params.runs, threads / params.team), threads, stream);
}

void launch_tiles(const Quantization& problem, cudaStream_t stream) {
  const int64_t across = ceil_div<int64_t>(problem.columns, kQuantizedTile);
  const int64_t down = ceil_div<int64_t>(problem.rows, kQuantizedTile);
  launch(instances_for(problem, kTilePiece).tiles,
         TileParams{problem, FastDivmod(across), FastDivmod(down)},
         problem.matrices * down * across, kThreads, stream);
}

}  // namespace

void launch_quantize(const Quantization& problem, cudaStream_t stream) {
  (problem.block_rows == 1 ? launch_runs : launch_tiles)(problem, stream);
}

void load_quantize() {
  for (DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) {
    for (bool aligned : {false, true}) {
      const auto [runs, tiles] = instances_of(dtype, aligned);
      load_kernel(reinterpret_cast<const void*>(runs));
      load_kernel(reinterpret_cast<const void*>(tiles));
    }
  }
}

}  // namespace jaxgemm
