#include "api/kernel_counts.h"

#include <mutex>

namespace jaxgemm {
namespace {

std::mutex mutex;
std::map<std::string, int64_t> counts;

}  // namespace

void count_choice(const KernelSpec& kernel) {
  const std::lock_guard lock(mutex);
  ++counts[kernel.name];
}

std::map<std::string, int64_t> kernel_counts() {
  const std::lock_guard lock(mutex);
  return counts;
}

}  // namespace jaxgemm
