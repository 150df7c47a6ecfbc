// On seeded sizes, good and bad, each element of a grouped result is computed by one tile, with its
// group's weights, or else cleared once.
#include <algorithm>
#include <map>
#include <random>
#include <tuple>
#include <vector>

#include "walks.h"

namespace {

using namespace jaxgemm;

constexpr int kCases = 3000;
constexpr int kCleared = -1, kUntouched = -2;

// For each row, its matrix, straight from the documented meaning.
std::vector<int> expected_matrices(const Grouping& grouping) {
  std::vector<int> matrices;
  for (uint32_t segment = 0; segment < grouping.batch; ++segment) {
    const size_t limit = matrices.size() + grouping.segment_rows;
    for (uint32_t index = 0; index < grouping.all_groups; ++index) {
      const int64_t own = int64_t{index} - grouping.offsets[segment];
      const int64_t size = std::max(0, grouping.sizes[segment * grouping.all_groups + index]);
      matrices.resize(
          std::min<size_t>(matrices.size() + size, limit),
          own >= 0 && own < grouping.groups ? segment * grouping.segment_matrices + own : kCleared);
    }
    matrices.resize(limit, kCleared);
  }
  return matrices;
}

template <bool kAlongColumns>
void check_cover(const Grouping& grouping, const TileOrder& order, uint32_t strip_items,
                 int index) {
  const uint32_t strip_rows = kAlongColumns ? order.tile_n : order.tile_m;
  const std::vector<int> expected = expected_matrices(grouping);
  std::vector found(strip_items * order.cluster_blocks, std::vector(expected.size(), kUntouched));
  const auto mark = [&](std::vector<int>& line, Span rows, int matrix) {
    for (uint32_t row = rows.begin; row < rows.end; ++row) {
      CHECK(row < line.size() && line[row] == kUntouched, "case %d, row %u", index, row);
      line[row] = matrix;
    }
  };

  std::vector<GroupEntry> entries;
  grouping.for_each_group([&](const Group& group) {
    const Strips strips(group, strip_rows);
    for (uint32_t strip = 0; strip < strips.count(); ++strip) entries.push_back(strips[strip]);
    for (auto& line : found) {
      for (Span gap : group.gaps) mark(line, gap, kCleared);
    }
  });
  CHECK(std::ssize(entries) <= grouping.most_strips(strip_rows), "case %d", index);
  std::vector<GroupTable> table(1 + entries.size(), {static_cast<uint32_t>(entries.size()), 0});
  std::ranges::copy(entries, table.front().entries());

  const GroupedOrder groups{table.data(), FastDivmod(strip_items)};
  const auto tiles_of_block = [&](BandedWalk walk) {
    return kAlongColumns ? mixed_tiles_of({false, true, order, {}, groups}, walk.item, walk.rank)
                         : tiles_of(RaggedRowsWalk{walk, groups});
  };
  for (const Tile& tile : all_tiles(order, tiles_of_block)) {
    CHECK(tile.ragged.begin == (kAlongColumns ? tile.column : tile.row), "case %d", index);
    CHECK(!kAlongColumns || tile.columns >= tile.ragged.length(), "case %d", index);
    mark(found.at(kAlongColumns ? tile.row / order.tile_m : tile.column / order.tile_n),
         tile.ragged, tile.batch);
  }
  CHECK(std::ranges::count(found, expected) == std::ssize(found), "case %d", index);
}

// If K is ragged, the slices of each tile of a group's matrix take that group's rows in order.
void check_ragged_depth(uint32_t matrices, uint32_t slices, int blocks) {
  const auto rows_of = [](uint32_t matrix) { return Span{matrix, matrix + matrix * 33}; };
  std::vector<GroupTable> table(1 + matrices);
  for (uint32_t i = 0; i < matrices; ++i)
    table.front().entries()[i] = {rows_of(matrices - 1 - i), matrices - 1 - i};
  const GroupedOrder groups{table.data(), {}, FastDivmod(slices)};
  const KSplit split{3 * slices, 3, slices > 1 ? Reduction::kWorkspace : Reduction::kNone};
  const TileOrder order = make_tile_order({200, 300, matrices, 128, kPanel}, split, blocks);
  std::map<std::tuple<uint32_t, uint32_t, uint32_t>, Span> found;
  for (const Tile& tile :
       all_tiles(order, [&](BandedWalk walk) { return tiles_of(RaggedDepthWalk{walk, groups}); })) {
    CHECK(found.insert({{tile.output_batch, tile.row, tile.column}, tile.ragged}).second &&
              tile.output_batch < slices * matrices,
          "%u", tile.output_batch);
    CHECK(tile.steps == std::max(1u, ceil_div<uint32_t>(tile.ragged.length(), kTileK)), "%u",
          tile.output_batch);
  }
  CHECK(found.size() == slices * matrices * 2 * 5, "%u matrices on %d blocks", matrices, blocks);
  for (const auto& [place, rows] : found) {
    const auto [output, row, column] = place;
    const Span all = rows_of(output % matrices);
    CHECK(rows.begin ==
              (output < matrices ? all.begin : found.at({output - matrices, row, column}).end),
          "%u", output);
    CHECK(output + matrices < slices * matrices || rows.end == all.end, "%u", output);
  }
}

}  // namespace

int main() {
  std::mt19937 random(9);
  const auto up_to = [&](uint32_t most) -> uint32_t { return 1 + random() % most; };
  const auto draw = [&](int32_t usual) {
    const int32_t choices[] = {0, 1, -3, INT32_MAX, INT32_MIN};
    return random() % 3 ? usual : choices[random() % (random() % 4 ? 3 : 5)];
  };
  for (int index = 0; index < kCases; ++index) {
    Grouping grouping{Ragged::kRows, up_to(3), up_to(12), up_to(12)};
    grouping.segment_rows = up_to(1 << up_to(13));
    grouping.segment_matrices = random() % 2 * grouping.groups;
    std::vector<int32_t> sizes(grouping.batch * grouping.all_groups), offsets(grouping.batch);
    for (int32_t& size : sizes) size = draw(up_to(2 * grouping.segment_rows) / grouping.all_groups);
    for (int32_t& offset : offsets) offset = draw(random() % 2 * up_to(grouping.all_groups + 1));
    grouping.sizes = sizes.data();
    grouping.offsets = offsets.data();

    const bool along_columns = index % 2;
    TileOrder order{};
    order.tile_m = kPanel * up_to(2);
    order.tile_n = 8 << up_to(6) >> 1;
    order.clusters = up_to(9);
    order.cluster_blocks = up_to(2);
    (along_columns ? check_cover<true> : check_cover<false>)(grouping, order, up_to(4), index);
  }
  for (int blocks : {1, 7, 132}) {
    for (uint32_t slices : {1, 2, 7}) check_ragged_depth(up_to(40), slices, blocks);
  }
  std::printf("checked %d groupings\n", kCases);
}
