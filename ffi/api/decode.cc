#include "api/decode.h"

#include <algorithm>

#include "core/text.h"
#include "problem/conv_view.h"
#include "problem/grouped_problem.h"

namespace jaxgemm {
namespace ffi = xla::ffi;
namespace {

LabelledBuffer decode_buffer(const ffi::AnyBuffer& buffer, Role role,
                             std::span<const int64_t> labels) {
  return {decode_dtype(buffer.element_type(), role),
          reinterpret_cast<uintptr_t>(buffer.untyped_data()),
          {buffer.dimensions().begin(), buffer.dimensions().size()},
          labels};
}

std::span<const int64_t> integers(ffi::Dictionary attributes, std::string_view name) {
  const auto values = value_or_throw(attributes.get<ffi::Span<const int64_t>>(name));
  return {values.begin(), values.size()};
}

Encoding decode_encoding(ffi::Dictionary attributes) {
  return {integers(attributes, "blocks"), value_or_throw(attributes.get<int64_t>("packed_label")),
          value_or_throw(attributes.get<std::string_view>("packed_type"))};
}

void add_twin(LabelledBuffer& to, const ffi::AnyBuffer& buffer, Role role) {
  const LabelledBuffer twin = decode_buffer(buffer, role, {});
  if (twin.dtype != to.dtype || !std::ranges::equal(twin.shape, to.shape)) {
    refuse("a twin of ", kRoleNames[role], " differs from it in type or shape");
  }
  to.twins.addresses[to.twins.count++] = twin.address;
}

}  // namespace

DType decode_dtype(ffi::DataType dtype, Role role) {
  // In the order of DType.
  constexpr ffi::DataType kTypes[kDTypeCount] = {ffi::F16, ffi::BF16,     ffi::F32,       ffi::S8,
                                                 ffi::U8,  ffi::F8E4M3FN, ffi::F8E5M2,    ffi::S4,
                                                 ffi::U4,  ffi::F4E2M1FN, ffi::F8E8M0FNU, ffi::S32};
  const auto* found = std::ranges::find(kTypes, dtype);
  if (found == std::end(kTypes)) refuse(kRoleNames[role], " is ", dtype, ", which no kernel takes");
  return DType(found - kTypes);
}

ffi::AnyBuffer CallDecoder::next_operand() {
  return value_or_throw(operands_.get<ffi::AnyBuffer>(operand_++));
}

ffi::AnyBuffer CallDecoder::next_result() {
  return *value_or_throw(results_.get<ffi::AnyBuffer>(result_++));
}

Problem CallDecoder::next_problem(ffi::Dictionary attributes) {
  const auto flag = [&](const std::string& name) {
    return value_or_throw(attributes.get<bool>(name));
  };
  LabelledBuffers buffers;
  buffers[kD] = decode_buffer(next_result(), kD, {});
  for (Role role : {kA, kB, kC, kAlpha, kBeta, kBias, kIndex, kScale, kZero, kAScale, kBScale}) {
    const std::string name(kRoleNames[role]);
    if (role != kA && role != kB && !flag("has_" + name)) continue;
    buffers[role] = decode_buffer(next_operand(), role, integers(attributes, name + "_axes"));
  }
  const bool gated = flag("gated");
  for (Role role : {kB, kScale, kZero}) {
    if (gated && buffers[role]) add_twin(*buffers[role], next_operand(), role);
  }
  for (int i = 1; i <= flag("saves") * (1 + gated); ++i) add_twin(*buffers[kD], next_result(), kD);
  return make_problem(
      buffers, value_or_throw(attributes.get<double>("alpha")),
      value_or_throw(attributes.get<double>("beta")), decode_encoding(attributes),
      parse_activation(value_or_throw(attributes.get<std::string_view>("activation"))),
      parse_precision(value_or_throw(attributes.get<std::string_view>("precision"))));
}

Grouping CallDecoder::next_grouping(ffi::Dictionary attributes) {
  const auto sizes = value_or_throw(operands_.get<ffi::BufferR2<ffi::S32>>(operand_++));
  const int64_t batch = sizes.dimensions()[0];
  uintptr_t offsets = 0;
  if (value_or_throw(attributes.get<bool>("has_offset"))) {
    const auto given = value_or_throw(operands_.get<ffi::BufferR1<ffi::S32>>(operand_++));
    if (given.dimensions()[0] != batch)
      refuse("offset has ", given.dimensions()[0], " elements, but sizes has ", batch, " rows");
    offsets = reinterpret_cast<uintptr_t>(given.typed_data());
  }
  return make_grouping(value_or_throw(attributes.get<std::string_view>("ragged")), batch,
                       sizes.dimensions()[1], value_or_throw(attributes.get<int64_t>("groups")),
                       reinterpret_cast<uintptr_t>(sizes.typed_data()), offsets);
}

MatrixView CallDecoder::next_convolution(ffi::Dictionary attributes) {
  const Window window(integers(attributes, "strides"), integers(attributes, "input_dilation"),
                      integers(attributes, "tap_dilation"), integers(attributes, "padding"),
                      value_or_throw(attributes.get<bool>("flips")),
                      value_or_throw(attributes.get<bool>("contracts_last")));
  const LabelledBuffer x = decode_buffer(next_operand(), kA, {});
  const LabelledBuffer w = decode_buffer(next_operand(), kB, {});
  return view_convolution(x, w, decode_buffer(next_result(), kD, {}), window);
}

std::span<uint8_t> CallDecoder::workspace() const {
  if (results_.size() <= result_) return {};
  auto buffer = value_or_throw(results_.get<ffi::BufferR1<ffi::U8>>(result_));
  if (reinterpret_cast<uintptr_t>(buffer->typed_data()) % kVectorBytes != 0) {
    throw std::invalid_argument(text("the workspace is not aligned to ", kVectorBytes, " bytes"));
  }
  return {buffer->typed_data(), buffer->element_count()};
}

Request decode_request(ffi::Dictionary attributes, int64_t workspace_bytes) {
  return {
      .glob = std::string(value_or_throw(attributes.get<std::string_view>("kernel"))),
      .split_k = value_or_throw(attributes.get<int64_t>("split_k")),
      .batch_invariant = value_or_throw(attributes.get<bool>("batch_invariant")),
      .workspace_bytes = workspace_bytes,
      .share = value_or_throw(attributes.get<double>("share")),
  };
}

}  // namespace jaxgemm
