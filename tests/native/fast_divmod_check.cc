// FastDivmod against the hardware's division, where a rounded multiplier would first go wrong.
#include <random>
#include <vector>

#include "check.h"
#include "core/fast_divmod.h"

namespace {

constexpr int64_t kLargest = (int64_t{1} << 31) - 1;

void check_divisor(uint32_t divisor) {
  const jaxgemm::FastDivmod divmod(divisor);
  for (int64_t edge : {int64_t{0}, int64_t{divisor}, kLargest / divisor * divisor, kLargest}) {
    for (int64_t dividend : {edge - 1, edge, edge + 1}) {
      if (dividend < 0 || dividend > kLargest) continue;
      const auto [quotient, remainder] = divmod(dividend);
      CHECK(quotient == dividend / divisor && remainder == dividend % divisor, "%u / %u",
            static_cast<uint32_t>(dividend), divisor);
    }
  }
}

}  // namespace

int main() {
  std::vector<int64_t> divisors;
  for (int divisor = 1; divisor <= 70000; ++divisor) divisors.push_back(divisor);
  for (int bit = 2; bit <= 31; ++bit) {
    for (int offset = -3; offset <= 3; ++offset) divisors.push_back((int64_t{1} << bit) + offset);
  }
  std::mt19937 random(0);
  for (int i = 0; i < 200000; ++i) divisors.push_back(1 + (random() >> (1 + i % 16)));
  std::erase_if(divisors, [](int64_t divisor) { return divisor > kLargest; });
  for (int64_t divisor : divisors) check_divisor(divisor);
  CHECK(jaxgemm::FastDivmod()(kLargest).quotient == kLargest, "the default divisor");
  std::printf("checked %zu divisors\n", divisors.size());
}
