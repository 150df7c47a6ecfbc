// How sizes that lie on the device divide a ragged axis into groups.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

inline constexpr int64_t kMostRaggedRows = int64_t{1} << 30;

struct Span {
  uint32_t begin, end;

  JAXGEMM_HOST_DEVICE uint32_t length() const { return end - begin; }
};

struct Group {
  Span rows;
  bool is_computed;
  uint32_t matrix;  // of the weights, or of the result if K is ragged
  // Rows in no computed group. The groups at the edges of the computed ones report them.
  Span gaps[2];
};

// The axis is `batch` segments, each with `all_groups` sizes. From its offset on, `groups` of those
// are computed.
struct Grouping {
  Ragged ragged = Ragged::kNone;
  uint32_t batch = 0, all_groups = 0, groups = 0;
  const int32_t *sizes = nullptr, *offsets = nullptr;
  uint32_t segment_rows = 0;
  uint32_t segment_matrices = 0;  // 0 if the segments share their weights

  JAXGEMM_HOST_DEVICE int64_t offset(uint32_t segment) const {
    return offsets ? offsets[segment] : 0;
  }

  JAXGEMM_HOST_DEVICE uint32_t size(uint32_t segment, uint32_t index) const {
    const int32_t given = sizes[segment * all_groups + index];
    return given < 0 ? 0 : min_of<uint32_t>(given, segment_rows);
  }

  JAXGEMM_HOST_DEVICE uint32_t add_sizes(uint32_t x, uint32_t y) const {
    return min_of(x + y, segment_rows);
  }

  // `before` adds up the segment's earlier sizes.
  JAXGEMM_HOST_DEVICE Group group(uint32_t segment, uint32_t index, uint32_t before) const {
    const uint32_t origin = segment * segment_rows, limit = origin + segment_rows;
    const uint32_t end = origin + add_sizes(before, size(segment, index));
    const int64_t first = offset(segment), past = first + groups, own = index - first;
    const auto is_just_before = [&](int64_t edge) {
      return index + 1 == min_of<int64_t>(edge, all_groups);
    };
    return {{origin + before, end},
            own >= 0 && own < groups,
            segment * segment_matrices + static_cast<uint32_t>(own),
            {{origin, is_just_before(first)     ? end
                      : past <= 0 && index == 0 ? limit
                                                : origin},
             {end, is_just_before(past) ? limit : end}}};
  }

  // Whether a matrix of the result stands for a group that has no size.
  JAXGEMM_HOST_DEVICE bool lacks_size(uint32_t matrix) const {
    const int64_t index = offset(matrix / groups) + matrix % groups;
    return index < 0 || index >= all_groups;
  }

  // Of that many rows each, into which the groups can be cut whatever their sizes.
  int64_t most_strips(int64_t strip_rows) const {
    const int64_t filled = min_of(groups, segment_rows);
    return batch * (filled + (segment_rows - filled) / strip_rows);
  }

  // In order, on the host.
  void for_each_group(auto visit) const {
    for (uint32_t segment = 0; segment < batch; ++segment) {
      for (uint32_t index = 0, before = 0; index < all_groups; ++index) {
        visit(group(segment, index, before));
        before = add_sizes(before, size(segment, index));
      }
    }
  }
};

}  // namespace jaxgemm
