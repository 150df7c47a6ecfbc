// Copies codes, their scales and their zeros into a stage as they lie, as TMA would.
#pragma once

#include "portable/loaders.cuh"

namespace jaxgemm {

// Across K it is read as 16-bit elements, two rows in each.
template <ThreadblockConfig kConfig>
constexpr __device__ OperandTile code_tile(bool k_major) {
  constexpr uint32_t kLength = kConfig.columns_offset() / kMixedRows;  // along K, in bytes
  if (k_major) return {1, kMixedRows, kLength, true};
  return {2, kMixedRows / 2, kLength, false};
}

// The scales and then the zeros. A thread has one chunk of them at most, and most warps have none.
template <ThreadblockConfig kConfig>
class BoxLoader {
 public:
  __device__ BoxLoader(const CodeParams& params, const Pass& pass)
      : params_(params), end_(pass.k.end), byte_(ptx::fresh_thread_index() * kVectorBytes) {
    const bool has_zeros = byte_ >= params.scales.bytes;
    const ScaleSource& source = has_zeros ? params.table.zero : params.table.scale;
    const uint32_t shift = source.element_shift;
    const uint32_t element = (byte_ - has_zeros * params.scales.bytes) >> shift;
    const uint32_t row = pass.row + element % kMixedRows;
    start_ =
        source.tensor.address_of(pass.member) + ((source.outer.offset(pass.outer) + row) << shift);
    pitch_ = source.coarse_stride << shift;
    own_k_ = element / kMixedRows << params.granule_shift;
    bytes_ = max(0, min(static_cast<int>(params.rows - row), kVectorBytes >> shift)) << shift;
  }

  __device__ __forceinline__ bool aim(uint32_t stage, uint32_t k) const {
    if (is_whole() || !is_mine()) return true;
    copy_chunk_in_pieces<1>(target(stage), from(k), bytes(k), params_.scale_piece_bytes);
    return false;
  }

  __device__ __forceinline__ void start(uint32_t stage, uint32_t k) {
    if constexpr (kConfig.is_multistage()) {
      ptx::copy_async_16_if(is_mine() && is_whole(), target(stage), from(k), bytes(k) > 0);
    } else if (is_mine()) {
      held_ = gather_chunk<1>(from(k), bytes(k), params_.scale_piece_bytes);
    }
  }

  __device__ __forceinline__ void finish(uint32_t stage) const {
    if (is_mine()) ptx::store_shared(target(stage), held_);
  }

 private:
  __device__ bool is_mine() const { return byte_ < params_.scales.bytes + params_.zeros.bytes; }
  __device__ bool is_whole() const { return params_.scale_piece_bytes == kVectorBytes; }
  __device__ uint32_t target(uint32_t stage) const {
    return stage + kConfig.scales_offset() + byte_;
  }
  __device__ uintptr_t from(uint32_t k) const {
    return start_ + params_.coarse_block(k + own_k_).quotient * pitch_;
  }
  __device__ int bytes(uint32_t k) const { return k + own_k_ < end_ ? bytes_ : 0; }

  const CodeParams& params_;
  uint32_t end_, byte_, own_k_;
  int bytes_;
  uintptr_t start_;
  int64_t pitch_;
  uint4 held_;
};

template <ThreadblockConfig kConfig, bool kIsKMajor>
class CodeLoader {
 public:
  static constexpr bool kIsAsync = kConfig.is_multistage();

  __device__ CodeLoader(const ThreadblockParams& params, const Pass& pass)
      : end_(pass.k.end), codes_(make_codes(params.rows, pass)), box_(params.codes, pass) {}

  __device__ __forceinline__ bool aim(uint32_t stage, uint32_t k, auto /*locate*/, bool is_first) {
    const bool are_whole = codes_.aim(stage, stored(k), locate_stored(), is_first);
    return box_.aim(stage, k) && are_whole;
  }

  __device__ __forceinline__ void start(uint32_t stage, uint32_t k, auto /*locate*/) {
    codes_.start(stage, stored(k), locate_stored());
    box_.start(stage, k);
  }

  __device__ __forceinline__ void finish(uint32_t stage, uint32_t k, auto /*locate*/) const {
    codes_.finish(stage, stored(k), locate_stored());
    box_.finish(stage);
  }

 private:
  static constexpr bool kIsPacked = kConfig.codes == Codes::kPacked;
  static constexpr int kThreads = kConfig.threads();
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
  BoxLoader<kConfig> box_;
};

}  // namespace jaxgemm
