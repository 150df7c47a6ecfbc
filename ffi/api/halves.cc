#include "api/halves.h"

#include <utility>

namespace jaxgemm {
namespace {

// Of the axis that leads from one half to the other. It passes for a contracted one that a lacks.
constexpr int64_t kPairLabel = INT64_MAX;

struct Dimensions {
  std::vector<int64_t> shape, labels;
};

// That b has both halves, and that no run or block lies across their border.
void check_halves(const LabelledBuffers& buffers, const Encoding& encoding, int64_t label) {
  const auto result = buffers[kD].value().shape;
  const auto count = [&](Role role) { return std::ranges::count(buffers[role]->labels, label); };
  if (label >= std::ssize(result) || count(kB) != 1 || count(kA) != 0)
    refuse("the halved label is ", label, ", but must be on the result and once on b, not on a");
  const int64_t length = result[label];
  const int64_t block = label < std::ssize(encoding.blocks) ? encoding.blocks[label] : 1;
  if (block > 1 && length % block != 0)
    refuse("halves of ", length, " would cut a block of ", block);
  if (label == encoding.packed_label && length % kRunCodes != 0)
    refuse("halves of ", length, " would cut a run of ", kRunCodes, " packed codes");
}

// With the halved dimension as two. A scale that lacks it serves both halves.
Dimensions with_pair(const LabelledBuffer& buffer, Role role, int64_t label) {
  Dimensions own{{buffer.shape.begin(), buffer.shape.end()},
                 {buffer.labels.begin(), buffer.labels.end()}};
  const int64_t dim = std::ranges::find(own.labels, label) - own.labels.begin();
  const bool has_it = dim < std::ssize(own.labels) && dim < std::ssize(own.shape);
  if (!has_it || (role != kB && own.shape[dim] == 1)) return own;
  if (own.shape[dim] % 2 != 0)
    refuse("dimension ", dim, " of ", name_of(role), " is ", own.shape[dim], ", but must be even");
  own.shape[dim] /= 2;
  own.shape.insert(own.shape.begin() + dim, 2);
  own.labels.insert(own.labels.begin() + dim, kPairLabel);
  return own;
}

Axis take_pair(Problem& problem) {
  const auto is_pair = [](const Axis& axis) { return axis.stride[kA] == 0; };
  const auto found = std::ranges::find_if(problem.k, is_pair);
  if (std::ranges::count_if(problem.k, is_pair) != 1 || found->size != 2)
    refuse("a is broadcast along K, but b has halves");
  const Axis pair = *found;
  problem.k.erase(found);
  return pair;
}

}  // namespace

Problem make_problem(LabelledBuffers buffers, double alpha, double beta, const Encoding& encoding,
                     Activation activation, Precision precision, Halves halves) {
  if (!halves.exist()) return make_problem(buffers, alpha, beta, encoding, activation, precision);
  check_halves(buffers, encoding, halves.label);
  Dimensions dimensions[kRoleCount];
  for (const RoleTraits& traits : kRoles) {
    auto& buffer = buffers[traits.role];
    if (!traits.follows_b || !buffer) continue;
    const Dimensions& own = dimensions[traits.role] = with_pair(*buffer, traits.role, halves.label);
    buffer = {buffer->dtype, buffer->address, own.shape, own.labels, {1, {buffer->address}}};
  }
  Problem problem = make_problem(buffers, alpha, beta, encoding, activation, precision);
  const Axis pair = take_pair(problem);
  for (const RoleTraits& traits : kRoles) {
    TwinnedTensor& tensor = problem.tensors[traits.role];
    if (!traits.follows_b || !tensor.present) continue;
    const uint64_t bits = pair.stride[traits.role] * uint64_t(tensor.element_bits());
    if (bits % 8 != 0) refuse("the second half of ", traits.key, " starts within a byte");
    (halves.gate_is_second ? tensor.address : tensor.twins.addresses[0]) += bits / 8;
  }
  return problem;
}

}  // namespace jaxgemm
