// A threadblock kernel's slices take every element of K once, and its swizzle loses no chunk.
#include <set>
#include <vector>

#include "check.h"
#include "portable/operand_tile.h"
#include "schedule/flat_k.h"

using namespace jaxgemm;

MatrixView contraction(int64_t runs, int64_t run, bool along_k, int depth) {
  MatrixView view{};
  view.tensors[kA].dtype = view.tensors[kB].dtype = depth > kTileK ? DType::kI8 : DType::kF16;
  view.m.size = view.n.size = 2;
  view.k.size = run;
  view.k.stride[kA] = 1;
  view.k.stride[kB] = along_k ? 1 : 2;
  view.n.stride[kB] = along_k ? run : 1;
  if (runs > 1) view.outer_k = {Axis{runs}};
  return view;
}

void check_slices(int64_t runs, int64_t run, bool along_k, int depth, uint32_t slice_steps) {
  const MatrixView view = contraction(runs, run, along_k, depth);
  const FlatK flat(view, depth);
  const auto check = [&](bool holds) {
    CHECK(holds, "%ld runs of %ld, stages of %d, slices of %u\n", runs, run, depth, slice_steps);
  };
  std::vector<int> taken(runs * run);
  const uint32_t steps = view.steps();
  for (uint32_t first = 0; first < steps; first += slice_steps) {
    const Span range = flat.range(first, min_of(slice_steps, steps - first));
    for (uint32_t stage = range.begin; stage < range.end + 2 * depth; stage += depth) {
      for (int k = 0; k < depth; ++k) {
        const FlatK::Position at = flat.position(stage + k, range);
        if (at.left <= 0) continue;
        check(at.outer < runs && at.inner + at.left <= run);
        check(along_k || at.outer == flat.position(stage, range).outer);
        ++taken[at.outer * run + at.inner];
      }
    }
  }
  for (int count : taken) check(count == 1);
}

void check_swizzle(OperandTile tile) {
  const uint32_t lines = tile.k_major ? tile.free : tile.depth;
  const auto check = [&](bool holds) {
    CHECK(holds, "%u x %u elements of %u bytes, K-major %d\n", tile.free, tile.depth,
          tile.element_bytes, tile.k_major);
  };
  std::set<uint32_t> places;
  for (uint32_t line = 0; line < lines; ++line) {
    for (uint32_t byte = 0; byte < tile.line_bytes(); byte += kVectorBytes) {
      const uint32_t place = tile.swizzled(line, byte), in_period = line % tile.period();
      check(place < lines * tile.line_bytes() && place % kVectorBytes == 0);
      check(places.insert(place).second);
      check(tile.moved(tile.swizzled(in_period, 0), line - in_period, byte) == place);
    }
  }
}

int main() {
  int cases = 0;
  for (int64_t runs : {1, 2, 5}) {
    for (int64_t run : {2, 15, 32, 64, 65, 200, 512}) {
      for (int depth : {8, 16, 32, 64, 128}) {
        for (uint32_t slice_steps : {1, 2, 3, 7, 100}) {
          for (bool along_k : {false, true})
            check_slices(runs, run, along_k, depth, slice_steps), ++cases;
        }
      }
    }
  }
  for (uint32_t bytes : {1, 2, 4}) {
    for (uint32_t free : {64, 128, 256}) {
      for (bool k_major : {false, true})
        check_swizzle({bytes, free, kSwizzleBytes / bytes, k_major}), ++cases;
    }
  }
  std::printf("checked %d cases\n", cases);
}
