// Copies codes, their scales and their zeros into a stage as they lie, as TMA would.
#pragma once

#include "blocks/threadblock/loaders.cuh"

namespace jaxgemm {

// Across K it is read as 16-bit elements, two rows in each.
template <ThreadblockConfig kConfig>
constexpr __device__ OperandTile code_tile(bool k_major) {
  constexpr uint32_t kLength = kConfig.columns_offset() / kMixedRows;  // along K, in bytes
  if (k_major) return {1, kMixedRows, kLength, true};
  return {2, kMixedRows / 2, kLength, false};
}

// The scales or the zeros. A thread has one chunk of them at most, and most warps have none.
template <ThreadblockConfig kConfig>
class BoxLoader {
 public:
  // `offset` is the box's in a stage.
  __device__ BoxLoader(const CodeParams& params, const ScaleSource& source, ScaleBox box,
                       uint32_t offset, uint32_t chunk, const Pass& pass)
      : params_(params),
        source_(source),
        is_mine_(chunk * kVectorBytes < box.bytes),
        to_(offset + chunk * kVectorBytes) {
    const uint32_t shift = source.element_shift, element = chunk * kVectorBytes >> shift;
    const uint32_t row = pass.row + element % kMixedRows;
    start_ =
        source.tensor.address_of(pass.member) + ((source.outer.offset(pass.outer) + row) << shift);
    own_k_ = element / kMixedRows << params.granule_shift;
    bytes_ = max(0, min(static_cast<int>(params.rows - row), kVectorBytes >> shift)) << shift;
  }

  __device__ __forceinline__ void start(uint32_t k, uint32_t end) {
    if constexpr (!kConfig.is_multistage()) {
      if (is_mine_) held_ = gather_chunk<1>(from(k), bytes(k, end), params_.scale_piece_bytes);
    }
  }

  __device__ __forceinline__ void finish(uint32_t stage, uint32_t k, uint32_t end) const {
    if (!is_mine_) return;
    if constexpr (!kConfig.is_multistage()) {
      ptx::store_shared(stage + to_, held_);
    } else if (params_.scale_piece_bytes == kVectorBytes) {
      ptx::copy_async_16_if(true, stage + to_, from(k), bytes(k, end) > 0);
    } else {
      copy_chunk_in_pieces<1>(stage + to_, from(k), bytes(k, end), params_.scale_piece_bytes);
    }
  }

 private:
  static_assert(kConfig.depth / kLeastGranule * kMixedRows * 4 <= kConfig.threads() * kVectorBytes);

  __device__ uintptr_t from(uint32_t k) const {
    return start_ + (params_.coarse_block(k + own_k_).quotient * source_.coarse_stride
                     << source_.element_shift);
  }
  __device__ int bytes(uint32_t k, uint32_t end) const { return k + own_k_ < end ? bytes_ : 0; }

  const CodeParams& params_;
  const ScaleSource& source_;
  bool is_mine_;
  uint32_t to_, own_k_;
  int bytes_;
  uintptr_t start_;
  uint4 held_;
};

template <ThreadblockConfig kConfig, bool kIsKMajor>
class CodeLoader {
 public:
  static constexpr bool kIsAsync = kConfig.is_multistage();

  __device__ CodeLoader(const ThreadblockParams& params, const Pass& pass)
      : end_(pass.k.end),
        codes_(make_codes(params.rows, pass)),
        scales_(params.codes, params.codes.table.scale, params.codes.scales, kScalesOffset,
                ptx::fresh_thread_index(), pass),
        zeros_(params.codes, params.codes.table.zero, params.codes.zeros,
               kScalesOffset + params.codes.scales.bytes, kThreads - 1 - ptx::fresh_thread_index(),
               pass) {}

  template <class Locate>
  __device__ __forceinline__ void start(uint32_t stage, uint32_t k, Locate) {
    codes_.start(stage, stored(k), locate_stored());
    scales_.start(k, end_);
    zeros_.start(k, end_);
  }

  template <class Locate>
  __device__ __forceinline__ void finish(uint32_t stage, uint32_t k, Locate) const {
    codes_.finish(stage, stored(k), locate_stored());
    scales_.finish(stage, k, end_);
    zeros_.finish(stage, k, end_);
  }

 private:
  static constexpr bool kIsPacked = kConfig.codes == Codes::kPacked;
  static constexpr int kThreads = kConfig.threads(), kScalesOffset = kConfig.scales_offset();
  using Walk = ChunkWalk<kThreads, 1, kMixedRows, kConfig.columns_offset() / kMixedRows>;
  using Loader =
      std::conditional_t<kIsAsync, AsyncLoader<Walk>, RegisterLoader<Walk, SwizzledStore>>;

  static __device__ Loader make_codes(const LineParams& codes, const Pass& pass) {
    return {Walk(codes.lines, kIsKMajor, pass.outer, pass.row, pass.member * codes.twin_distance),
            codes.piece_bytes, SwizzledStore{code_tile<kConfig>(kIsKMajor), 0}};
  }

  // From codes along K to bytes.
  static __device__ uint32_t stored(uint32_t k) { return kIsPacked ? k / 2 : k; }

  __device__ auto locate_stored() const {
    const uint32_t end = stored(kIsPacked ? round_up<uint32_t>(end_, kRunCodes) : end_);
    return [=](uint32_t at) { return FlatK::Position{0, at, static_cast<int>(end - at)}; };
  }

  uint32_t end_;
  Loader codes_;
  BoxLoader<kConfig> scales_, zeros_;
};

}  // namespace jaxgemm
