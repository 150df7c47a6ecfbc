// Copies packed codes, their scales and their zeros into a stage, as TMA would lay them out.
#pragma once

#include "blocks/threadblock/loaders.cuh"

namespace jaxgemm {

template <ThreadblockConfig kConfig>
class PackedLoader {
 public:
  __device__ PackedLoader(const ThreadblockParams& params, const Pass& pass)
      : params_(params.codes),
        range_(pass.k),
        codes_(make_codes(params.rows, pass)),
        scales_(make_box(params_.table.scale, params_.scales, pass)),
        zeros_(make_box(params_.table.zero, params_.zeros, pass)) {}

  template <class Locate>
  __device__ __forceinline__ void start(uint32_t stage, uint32_t k, Locate) {
    codes_.start(stage, k / 2, locate_bytes());
    for_each_box(stage, k, [&](bool is_mine, uint32_t to, uintptr_t from, int bytes) {
      ptx::copy_async_16_if(is_mine && params_.scale_piece_bytes == kVectorBytes, to, from,
                            bytes > 0);
    });
  }

  template <class Locate>
  __device__ __forceinline__ void finish(uint32_t stage, uint32_t k, Locate) const {
    codes_.finish(stage, k / 2, locate_bytes());
    if (params_.scale_piece_bytes == kVectorBytes) return;
    for_each_box(stage, k, [&](bool is_mine, uint32_t to, uintptr_t from, int bytes) {
      if (is_mine) copy_in_pieces(to, from, bytes, params_.scale_piece_bytes);
    });
  }

 private:
  static constexpr int kThreads = kConfig.threads(), kScalesOffset = kConfig.scales_offset();
  using CodeLoader = AsyncLoader<kThreads, 1, kMixedRows, kConfig.depth / 2>;
  static_assert(kConfig.depth / kLeastGranule * kMixedRows * 4 <= kThreads * kVectorBytes,
                "a thread copies one chunk of scales at most");

  // The thread's chunk of the scales or the zeros.
  struct BoxChunk {
    uintptr_t start;
    uint32_t k;  // from the stage's start
    int bytes;
  };

  // One copy of it, for the mainloops of every form.
  static __device__ __noinline__ void copy_in_pieces(uint32_t to, uintptr_t from, int bytes,
                                                     int piece_bytes) {
    copy_chunk_in_pieces<1>(to, from, bytes, piece_bytes);
  }

  static __device__ CodeLoader make_codes(const LineParams& codes, const Pass& pass) {
    const typename CodeLoader::Walk walk(codes.lines, false, pass.outer, pass.row,
                                         pass.member * codes.twin_distance);
    return {walk, codes.piece_bytes, swizzled_piece(walk.line(), walk.byte() / kVectorBytes)};
  }

  __device__ BoxChunk make_box(const ScaleSource& source, ScaleBox box, const Pass& pass) const {
    const uint32_t shift = source.element_shift, element = threadIdx.x * kVectorBytes >> shift;
    const uint32_t row = pass.row + element % kMixedRows;
    const int left = min(static_cast<int>(params_.table.fine_size - row), kVectorBytes >> shift);
    return {
        source.tensor.address_of(pass.member) + ((source.outer.offset(pass.outer) + row) << shift),
        element / kMixedRows << params_.granule_shift, max(left, 0) << shift};
  }

  __device__ auto locate_bytes() const {
    const uint32_t end = ceil_div<uint32_t>(range_.end, kRunCodes) * kRunBytes;
    return [=](uint32_t line) { return FlatK::Position{0, line, static_cast<int>(end - line)}; };
  }

  template <class Copy>
  __device__ __forceinline__ void for_each_box(uint32_t stage, uint32_t k, Copy copy) const {
    const auto copy_box = [&](const BoxChunk& chunk, const ScaleSource& source, uint32_t offset,
                              uint32_t box_bytes) {
      const uint32_t own = threadIdx.x * kVectorBytes, own_k = k + chunk.k;
      const int64_t line = params_.coarse_block(own_k).quotient * source.coarse_stride;
      copy(own < box_bytes, stage + kScalesOffset + offset + own,
           chunk.start + (line << source.element_shift), own_k < range_.end ? chunk.bytes : 0);
    };
    copy_box(scales_, params_.table.scale, 0, params_.scales.bytes);
    copy_box(zeros_, params_.table.zero, params_.scales.bytes, params_.zeros.bytes);
  }

  const CodeParams& params_;
  KRange range_;
  CodeLoader codes_;
  BoxChunk scales_, zeros_;
};

}  // namespace jaxgemm
