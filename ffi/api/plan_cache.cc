#include "api/plan_cache.h"

#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "api/families.h"
#include "plan/planner.h"

namespace jaxgemm {
namespace {

constexpr size_t kMostPlans = 4096;

std::mutex counts_mutex;
std::map<std::string, int64_t> counts;

// Everything that the planner reads. Of an address, that is only its distance from alignment.
std::string key_of(const MatrixView& view, const Device& device, const Request& request) {
  std::string key;
  const auto add = [&](const auto&... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  add(&device, request.split_k, request.batch_invariant, request.workspace_bytes, request.share);
  add(view.activation, view.precision, view.batch.size(), view.outer_k.size());
  const Grouping& grouping = view.grouping;
  add(grouping.ragged, grouping.batch, grouping.all_groups, grouping.groups);
  if (view.convolves())
    add(view.convolution.contracts_last, view.convolution.y, view.convolution.x);
  const auto add_axis = [&](const Axis& axis) {
    add(axis.size, axis.stride, axis.block, axis.packed);
  };
  for (const Axis* axis : {&view.m, &view.n, &view.k, &view.stack}) add_axis(*axis);
  for (const Axis& axis : view.batch) add_axis(axis);
  for (const Axis& axis : view.outer_k) add_axis(axis);
  for (const TwinnedTensor& tensor : view.tensors) {
    add(tensor.address_bits() % kVectorBytes, tensor.twins.count, tensor.dtype, tensor.present,
        tensor.packed);
  }
  return key + request.glob;
}

}  // namespace

Plan cached_plan(const MatrixView& view, const Device& device, const Request& request) {
  thread_local std::unordered_map<std::string, Plan> plans;
  std::string key = key_of(view, device, request);
  if (const auto found = plans.find(key); found != plans.end()) return found->second;

  const Kernels& kernels = kernels_for(view.kind());
  const Plan plan = Planner(view, device, kernels, request).best();
  if (!plan.kernel) {
    throw std::invalid_argument(Explanation(view, device, kernels, request).reason);
  }
  if (plans.size() == kMostPlans) plans.clear();
  plans.emplace(std::move(key), plan);
  return plan;
}

void count_choice(const KernelSpec& kernel) {
  const std::lock_guard lock(counts_mutex);
  ++counts[kernel.name];
}

std::map<std::string, int64_t> kernel_counts() {
  const std::lock_guard lock(counts_mutex);
  return counts;
}

}  // namespace jaxgemm
