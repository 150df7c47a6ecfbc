#include "api/grouped.h"

#include <cstring>

#include "api/binding.h"
#include "api/decode.h"
#include "api/kernel_counts.h"
#include "api/launch.h"
#include "api/plan_cache.h"
#include "api/report_errors.h"
#include "problem/grouped_problem.h"
#include "reference/reference.h"
#include "runtime/device_query.h"

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

Planned plan_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes, const Device& device) {
  CallDecoder decoder(operands, results);
  const auto own = value_or_throw(attributes.get<ffi::Dictionary>("product0"));
  const Problem problem = decoder.next_problem(own);
  const MatrixView view =
      view_as_matrices(grouped_problem(problem, decoder.next_grouping(attributes)));
  const std::span<uint8_t> workspace = decoder.workspace();
  const Plan plan = cached_plan(view, device, decode_request(own, std::ssize(workspace)));
  count_choice(*plan.kernel);
  return {view, plan, reinterpret_cast<uintptr_t>(workspace.data())};
}

ffi::Error grouped_on_cuda(cudaStream_t stream, ffi::RemainingArgs operands,
                           ffi::RemainingRets results, ffi::Dictionary attributes) {
  return report_errors([&] {
    const auto [view, plan, workspace] = plan_call(operands, results, attributes, current_device());
    launch(plan, view, workspace, stream);
  });
}

void compute_group(MatrixView view, const Group& group) {
  Span rows = group.rows;
  if (view.grouping.ragged == Ragged::kDepth) {
    for (Role role : {kA, kB}) {
      Tensor& operand = view.tensors[role];
      operand.address += rows.begin * view.k.stride[role] * bytes_of(operand.dtype);
    }
    view.k.size = rows.length();
    rows = {0, static_cast<uint32_t>(view.m.size)};
  }
  const ReferenceProduct product(view);
  const int64_t first_row = group.matrix * view.m.size + rows.begin;
  for (int64_t i = 0; i < rows.length() * view.n.size; ++i)
    product.compute(first_row * view.n.size + i);
}

ffi::Error grouped_on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results,
                          ffi::Dictionary attributes) {
  return report_errors([&] {
    const MatrixView view = plan_call(operands, results, attributes, kH100).view;
    std::memset(reinterpret_cast<void*>(view.tensors[kD].address), 0, view.bytes(kD));
    view.grouping.for_each_group([&](const Group& group) {
      if (group.is_computed) compute_group(view, group);
    });
  });
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, grouped_on_cuda, cuda_binding(),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kCpuHandler, grouped_on_cpu, cpu_binding());

}  // namespace

XLA_FFI_Handler* cuda_grouped_handler() { return kCudaHandler; }
XLA_FFI_Handler* cpu_test_grouped_handler() { return kCpuHandler; }

}  // namespace jaxgemm
