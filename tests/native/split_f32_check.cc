// Checks the two f16 terms of split f32 over every exponent of a line's largest value.
#include <bit>
#include <random>

#include "check.h"
#include "passes/split_f32.h"

using namespace jaxgemm;

namespace {

float rounded_to_f16(float value) {
  if (!std::isfinite(value) || value == 0) return value;
  const int last_place = std::max(std::ilogb(value), -14) - 10;
  const float rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return std::abs(rounded) > 65504 ? value * INFINITY : rounded;
}

struct Terms {
  float high, low;
};

Terms split(float x, int shift) {
  const float y = shifted(x, shift), high = rounded_to_f16(high_term(x, y));
  return {high, rounded_to_f16((y - high) * kLowTermFactor)};
}

void check_finite(float x, float largest) {
  const int shift = LineNote{std::bit_cast<uint32_t>(largest), 0, 0}.shift();
  const auto [high, low] = split(x, shift);
  const double y = std::ldexp(double{x}, shift);
  const double error = std::abs(high + double{low} / kLowTermFactor - y);
  const auto check = [&](bool holds) { CHECK(holds, "%a in a line up to %a\n", x, largest); };
  check(std::abs(y) < 0x1p15 && (high == 0) == (x == 0) && std::signbit(high) == std::signbit(x));
  check(error <= (std::abs(y) < kLeastWholeValue ? 0x1p-35 : 0x1p-23 * std::abs(y)));
  if (std::abs(y) >= kLeastWholeValue) check(shifted(y, -shift) == x);
}

}  // namespace

int main() {
  std::mt19937 random(0);
  int cases = 0;
  for (uint32_t exponent = 0; exponent < 255; ++exponent) {
    const uint32_t largest = exponent << 23 | 0x7FFFFF;
    for (int i = 0; i < 2000; ++i, ++cases) {
      const uint32_t span = std::min(largest, (i % 2 ? 40u : 255u) << 23);
      const uint32_t bits = i == 0 ? 0 : i == 1 ? largest : largest - random() % span;
      check_finite(std::bit_cast<float>(bits | i / 2 % 2 << 31), std::bit_cast<float>(largest));
    }
  }
  for (int shift : {-113, 0, 141}) {
    for (float x : {INFINITY, -INFINITY, NAN}) {
      const auto [high, low] = split(x, shift);
      CHECK(std::isfinite(high) && (std::isnan(x) ? std::isnan(low) : low == x && high * x > 0),
            "%f shifted by %d\n", x, shift);
    }
  }
  std::printf("checked %d cases\n", cases);
}
