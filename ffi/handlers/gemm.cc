#include "handlers/gemm.h"

#include <algorithm>
#include <stdexcept>

#include "handlers/kernel_counts.h"
#include "handlers/plan_cache.h"
#include "kernels/launch.h"
#include "kernels/reference.h"
#include "plan/text.h"
#include "runtime/device_query.h"
#include "xla/ffi/api/ffi.h"

// A handler built on newer headers stops an older jaxlib's whole backend from starting.
static_assert(XLA_FFI_API_MAJOR == 0 && XLA_FFI_API_MINOR <= 3,
              "build against jaxlib 0.10.2, as pyproject.toml's [build-system] says");

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

template <class T>
T value_or_throw(ffi::ErrorOr<T> result) {
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return *result;
}

DType decode_dtype(ffi::DataType dtype, Role role) {
  // In the order of DType.
  constexpr ffi::DataType kTypes[kDTypeCount] = {ffi::F16, ffi::BF16,     ffi::F32,       ffi::S8,
                                                 ffi::U8,  ffi::F8E4M3FN, ffi::F8E5M2,    ffi::S4,
                                                 ffi::U4,  ffi::F4E2M1FN, ffi::F8E8M0FNU, ffi::S32};
  const auto* found = std::ranges::find(kTypes, dtype);
  if (found == std::end(kTypes)) refuse(kRoleNames[role], " is ", dtype, ", which no kernel takes");
  return DType(found - kTypes);
}

LabelledBuffer decode_buffer(const ffi::AnyBuffer& buffer, Role role,
                             std::span<const int64_t> labels) {
  return {decode_dtype(buffer.element_type(), role),
          reinterpret_cast<uintptr_t>(buffer.untyped_data()),
          {buffer.dimensions().begin(), buffer.dimensions().size()},
          labels};
}

Encoding decode_encoding(ffi::Dictionary attributes) {
  const auto blocks = value_or_throw(attributes.get<ffi::Span<const int64_t>>("blocks"));
  return {{blocks.begin(), blocks.size()},
          value_or_throw(attributes.get<int64_t>("packed_label")),
          value_or_throw(attributes.get<std::string_view>("packed_type"))};
}

void add_twin(LabelledBuffer& to, const ffi::AnyBuffer& buffer, Role role) {
  const LabelledBuffer twin = decode_buffer(buffer, role, {});
  if (twin.dtype != to.dtype || !std::ranges::equal(twin.shape, to.shape)) {
    refuse("a twin of ", kRoleNames[role], " differs from it in type or shape");
  }
  to.twins.addresses[to.twins.count++] = twin.address;
}

Problem decode_problem(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  const auto flag = [&](const std::string& name) {
    return value_or_throw(attributes.get<bool>(name));
  };
  const auto result = [&](size_t i) { return *value_or_throw(results.get<ffi::AnyBuffer>(i)); };
  size_t next = 0;
  const auto next_operand = [&] { return value_or_throw(operands.get<ffi::AnyBuffer>(next++)); };
  LabelledBuffers buffers;
  buffers[kD] = decode_buffer(result(0), kD, {});
  for (Role role : {kA, kB, kC, kAlpha, kBeta, kBias, kScale, kZero}) {
    const std::string name(kRoleNames[role]);
    if (role != kA && role != kB && !flag("has_" + name)) continue;
    const auto labels = value_or_throw(attributes.get<ffi::Span<const int64_t>>(name + "_axes"));
    buffers[role] = decode_buffer(next_operand(), role, {labels.begin(), labels.size()});
  }
  const bool gated = flag("gated");
  for (Role role : {kB, kScale, kZero}) {
    if (gated && buffers[role]) add_twin(*buffers[role], next_operand(), role);
  }
  for (int i = 1; i <= flag("saves") * (1 + gated); ++i) add_twin(*buffers[kD], result(i), kD);
  return make_problem(
      buffers, value_or_throw(attributes.get<float>("alpha")),
      value_or_throw(attributes.get<float>("beta")), decode_encoding(attributes),
      parse_activation(value_or_throw(attributes.get<std::string_view>("activation"))));
}

std::span<uint8_t> decode_workspace(ffi::RemainingRets results, size_t index) {
  if (results.size() <= index) return {};
  auto buffer = value_or_throw(results.get<ffi::BufferR1<ffi::U8>>(index));
  if (reinterpret_cast<uintptr_t>(buffer->typed_data()) % kVectorBytes != 0) {
    throw std::invalid_argument(text("the workspace is not aligned to ", kVectorBytes, " bytes"));
  }
  return {buffer->typed_data(), buffer->element_count()};
}

template <class Run>
void plan_and_run(ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes, const Device& device, Run run) {
  const Problem problem = decode_problem(operands, results, attributes);
  if (result_elements(problem) == 0) return;
  const MatrixView view = view_as_matrices(problem);
  const std::span<uint8_t> workspace =
      decode_workspace(results, 1 + problem.tensors[kD].twins.count);
  const Request request{
      .glob = std::string(value_or_throw(attributes.get<std::string_view>("kernel"))),
      .split_k = value_or_throw(attributes.get<int64_t>("split_k")),
      .batch_invariant = value_or_throw(attributes.get<bool>("batch_invariant")),
      .workspace_bytes = std::ssize(workspace),
  };
  const Plan plan = cached_plan(view, device, request);
  run(plan, view, reinterpret_cast<uintptr_t>(workspace.data()));
  count_choice(*plan.kernel);
}

// An exception that reached XLA would abort the process.
template <class Body>
ffi::Error report_errors(Body body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(text("jaxgemm: ", error.what()));
  } catch (const std::exception& error) {
    return ffi::Error::Internal(text("jaxgemm: ", error.what()));
  }
}

ffi::Error gemm_on_cuda(cudaStream_t stream, ffi::RemainingArgs operands,
                        ffi::RemainingRets results, ffi::Dictionary attributes) {
  return report_errors([&] {
    plan_and_run(operands, results, attributes, current_device(),
                 [&](const Plan& plan, const MatrixView& view, uintptr_t workspace) {
                   launch(plan, view, workspace, stream);
                 });
  });
}

ffi::Error gemm_on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  return report_errors([&] {
    plan_and_run(operands, results, attributes, kH100,
                 [](const Plan&, const MatrixView& view, uintptr_t) {
                   const ReferenceProduct product(view);
                   for (int64_t i = 0; i < product.elements(); ++i) product.compute(i);
                 });
  });
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, gemm_on_cuda,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<cudaStream_t>>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attrs(),
                       {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER(kCpuHandler, gemm_on_cpu,
                       ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs());

}  // namespace

XLA_FFI_Handler* cuda_gemm_handler() { return kCudaHandler; }
XLA_FFI_Handler* cpu_test_gemm_handler() { return kCpuHandler; }

}  // namespace jaxgemm
