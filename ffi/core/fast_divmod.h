#pragma once

#include "core/portable.h"

namespace jaxgemm {

// Division by a divisor known before launch, as a multiply and a shift.
// Exact for dividends below 2^31 and divisors from 1 to 2^31 - 1.
class FastDivmod {
 public:
  struct Result {
    uint32_t quotient, remainder;
  };

  FastDivmod() = default;
  explicit FastDivmod(uint32_t divisor) : divisor_(divisor) {
    while ((uint64_t{1} << (shift_ - 31)) < divisor) ++shift_;
    multiplier_ = static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift_, divisor));
  }

  JAXGEMM_HOST_DEVICE Result operator()(uint32_t dividend) const {
    const auto quotient = static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> shift_);
    return {quotient, dividend - quotient * divisor_};
  }

  JAXGEMM_HOST_DEVICE uint32_t divisor() const { return divisor_; }

 private:
  uint32_t divisor_ = 1, shift_ = 31, multiplier_ = 1u << 31;
};

}  // namespace jaxgemm
