#include "api/gemm.h"

#include <stdexcept>
#include <vector>

#include "api/binding.h"
#include "api/decode.h"
#include "api/kernel_counts.h"
#include "api/launch.h"
#include "api/plan_cache.h"
#include "api/report_errors.h"
#include "core/text.h"
#include "reference/reference.h"
#include "runtime/device_query.h"
#include "runtime/fork.h"
#include "xla/ffi/api/ffi.h"

// A handler built on newer headers stops an older jaxlib's whole backend from starting.
static_assert(XLA_FFI_API_MAJOR == 0 && XLA_FFI_API_MINOR <= 3,
              "build against jaxlib 0.10.2, as pyproject.toml's [build-system] says");

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

// An empty result needs no kernel, and is left out.
std::vector<Planned> plan_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                               ffi::Dictionary attributes, const Device& device) {
  const int64_t count = attributes.size();
  if (count > kMostBranches)
    refuse("the call has ", count, " products, but the limit is ", kMostBranches);
  CallDecoder decoder(operands, results);
  std::vector<Planned> products;
  for (int i = 0; i < count; ++i) {
    const auto own = value_or_throw(attributes.get<ffi::Dictionary>(text("product", i)));
    const Problem problem = decoder.next_problem(own);
    if (result_elements(problem) == 0) continue;
    const MatrixView view = view_as_matrices(problem);
    const std::span<uint8_t> workspace = count == 1 ? decoder.workspace() : std::span<uint8_t>{};
    const Plan plan = cached_plan(view, device, decode_request(own, std::ssize(workspace)));
    products.push_back({view, plan, reinterpret_cast<uintptr_t>(workspace.data())});
    count_choice(*plan.kernel);
  }
  return products;
}

ffi::Error gemm_on_cuda(cudaStream_t stream, ffi::RemainingArgs operands,
                        ffi::RemainingRets results, ffi::Dictionary attributes) {
  return report_errors([&] {
    const auto products = plan_call(operands, results, attributes, current_device());
    fork_and_join(stream, products.size(), [&](int i, cudaStream_t branch) {
      launch(products[i].plan, products[i].view, products[i].workspace, branch);
    });
  });
}

ffi::Error gemm_on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  return report_errors([&] {
    for (const Planned& planned : plan_call(operands, results, attributes, kH100)) {
      const ReferenceProduct product(planned.view);
      for (int64_t i = 0; i < product.elements(); ++i) product.compute(i);
    }
  });
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, gemm_on_cuda, cuda_binding(),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kCpuHandler, gemm_on_cpu, cpu_binding());

}  // namespace

XLA_FFI_Handler* cuda_gemm_handler() { return kCudaHandler; }
XLA_FFI_Handler* cpu_test_gemm_handler() { return kCpuHandler; }

}  // namespace jaxgemm
