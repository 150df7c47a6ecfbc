#include "api/decode.h"

#include "api/halves.h"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace ffi = xla::ffi;
namespace {

struct Attributes {
  ffi::Dictionary values;

  template <class T>
  T get(std::string_view name) const {
    return value_or_throw(values.get<T>(name));
  }
  // A program that was exported before a role existed does not mention it.
  bool flag(std::string_view name) const { return values.contains(name) && get<bool>(name); }
  std::string_view word(std::string_view name) const { return get<std::string_view>(name); }
  std::span<const int64_t> integers(std::string_view name) const {
    const auto given = get<ffi::Span<const int64_t>>(name);
    return {given.begin(), given.size()};
  }
};

// Hands out a call's buffers in their order.
class Buffers {
 public:
  explicit Buffers(const Call& call) : call_(call) {}

  template <class Buffer = ffi::AnyBuffer>
  Buffer next_operand() {
    return value_or_throw(call_.operands.get<Buffer>(operand_++));
  }
  template <class Buffer = ffi::AnyBuffer>
  Buffer next_result() {
    return *value_or_throw(call_.results.get<Buffer>(result_++));
  }
  bool has_more_results() const { return result_ < call_.results.size(); }

  LabelledBuffer next(Role role, std::span<const int64_t> labels = {}) {
    const ffi::AnyBuffer buffer = role == kD ? next_result() : next_operand();
    return {decode_dtype(buffer, role),
            address_of(buffer),
            {buffer.dimensions().begin(), buffer.dimensions().size()},
            labels};
  }

  void add_twin(LabelledBuffer& to, Role role) {
    const LabelledBuffer twin = next(role);
    if (twin.dtype != to.dtype || !std::ranges::equal(twin.shape, to.shape))
      refuse("a twin of ", name_of(role), " differs from it in type or shape");
    to.twins.addresses[to.twins.count++] = twin.address;
  }

  static uintptr_t address_of(const auto& buffer) {
    return reinterpret_cast<uintptr_t>(buffer.untyped_data());
  }

 private:
  const Call& call_;
  size_t operand_ = 0, result_ = 0;
};

Problem next_problem(Buffers& buffers, Attributes own) {
  LabelledBuffers given;
  given[kD] = buffers.next(kD);
  for (const RoleTraits& traits : kRoles) {
    const std::string key(traits.key);
    if (traits.role != kD && (traits.is_required || own.flag("has_" + key)))
      given[traits.role] = buffers.next(traits.role, own.integers(key + "_axes"));
  }
  const bool gated = own.flag("gated"), saves = own.flag("saves");
  Halves halves{.gate_is_second = own.flag("gate_is_second")};
  if (gated && own.values.contains("halved_label")) halves.label = own.get<int64_t>("halved_label");
  for (const RoleTraits& traits : kRoles) {
    if (halves.exist() && traits.follows_b) continue;
    auto& buffer = given[traits.role];
    for (int i = 0; buffer && i < twins_of(traits.role, gated, saves); ++i)
      buffers.add_twin(*buffer, traits.role);
  }
  return make_problem(
      given, own.get<double>("alpha"), own.get<double>("beta"),
      {own.integers("blocks"), own.get<int64_t>("packed_label"), own.word("packed_type")},
      parse_activation(own.word("activation")), parse_precision(own.word("precision")), halves);
}

Grouping next_grouping(Buffers& buffers, Attributes attributes) {
  const auto sizes = buffers.next_operand<ffi::BufferR2<ffi::S32>>();
  const int64_t batch = sizes.dimensions()[0];
  uintptr_t offsets = 0;
  if (attributes.flag("has_offset")) {
    const auto given = buffers.next_operand<ffi::BufferR1<ffi::S32>>();
    if (given.dimensions()[0] != batch)
      refuse("offset has ", given.dimensions()[0], " elements, but sizes has ", batch, " rows");
    offsets = Buffers::address_of(given);
  }
  return make_grouping(attributes.word("ragged"), batch, sizes.dimensions()[1],
                       attributes.get<int64_t>("groups"), Buffers::address_of(sizes), offsets);
}

Product next_convolution(Buffers& buffers, Attributes attributes) {
  const Window window(attributes.integers("strides"), attributes.integers("input_dilation"),
                      attributes.integers("tap_dilation"), attributes.integers("padding"),
                      attributes.get<bool>("flips"), attributes.get<bool>("contracts_last"));
  const LabelledBuffer x = buffers.next(kA), w = buffers.next(kB), y = buffers.next(kD);
  return {view_convolution(x, w, y, window), {std::string(attributes.word("kernel"))}};
}

void take_workspace(Product& product, Buffers& buffers) {
  const auto workspace = buffers.next_result<ffi::BufferR1<ffi::U8>>();
  product.workspace = Buffers::address_of(workspace);
  product.request.workspace_bytes = workspace.element_count();
  if (product.workspace % kVectorBytes != 0)
    refuse("the workspace is not aligned to ", kVectorBytes, " bytes");
}

using PresplitBuffer = ffi::BufferR1<ffi::U32>;

Presplit as_presplit(const PresplitBuffer& buffer, const MatrixView& view, std::string_view name) {
  return {role_named(view, name), Buffers::address_of(buffer),
          static_cast<int64_t>(buffer.size_bytes())};
}

std::optional<DType> find_dtype(const ffi::AnyBuffer& buffer) {
  // In the order of DType.
  constexpr ffi::DataType kTypes[kDTypeCount] = {ffi::F16, ffi::BF16,     ffi::F32,       ffi::S8,
                                                 ffi::U8,  ffi::F8E4M3FN, ffi::F8E5M2,    ffi::S4,
                                                 ffi::U4,  ffi::F4E2M1FN, ffi::F8E8M0FNU, ffi::S32};
  return find_enumerator<DType>(kTypes, buffer.element_type());
}

}  // namespace

DType decode_dtype(const ffi::AnyBuffer& buffer, Role role) {
  if (const auto dtype = find_dtype(buffer)) return *dtype;
  refuse(name_of(role), " is ", buffer.element_type(), ", which no kernel takes");
}

std::vector<Product> decode_products(Kind kind, const Call& call) {
  const Attributes attributes{call.attributes};
  Buffers buffers(call);
  if (kind == Kind::kConvolution) return {next_convolution(buffers, attributes)};
  const int count = count_products(kind, call.attributes);
  if (count > kMostBranches)
    refuse("the call has ", count, " products, but the limit is ", kMostBranches);
  std::vector<Product> products;
  for (int i = 0; i < count; ++i) {
    const Attributes own{attributes.get<ffi::Dictionary>("product" + std::to_string(i))};
    Problem problem = next_problem(buffers, own);
    std::optional<PresplitBuffer> presplit;
    if (own.values.contains("presplit")) presplit = buffers.next_operand<PresplitBuffer>();
    if (kind == Kind::kGrouped) {
      problem = grouped_problem(problem, next_grouping(buffers, attributes));
    } else if (extent(problem.batch) * extent(problem.m) * extent(problem.n) == 0) {
      continue;
    }
    products.push_back(
        {view_as_matrices(problem),
         {std::string(own.word("kernel")), own.get<int64_t>("split_k"), own.flag("batch_invariant"),
          /*workspace_bytes=*/0, own.get<double>("share")}});
    Product& product = products.back();
    if (presplit) product.presplit = as_presplit(*presplit, product.view, own.word("presplit"));
    if (count == 1 && buffers.has_more_results()) take_workspace(product, buffers);
  }
  return products;
}

Product decode_presplitting(const Call& call) {
  Buffers buffers(call);
  const auto x = buffers.next_operand<ffi::BufferR3<ffi::F32>>();
  if (x.element_count() == 0) refuse("x is empty");
  const int64_t shape[] = {x.dimensions()[0], x.dimensions()[1], x.dimensions()[2]};
  const int64_t lines[] = {shape[0], shape[2]}, labels[] = {0, 2, 1};
  LabelledBuffers given;
  given[kA] = {DType::kF32, Buffers::address_of(x), shape, labels};
  given[kB] = {DType::kF32, 0, {&shape[1], 1}, {&labels[1], 1}};
  given[kD] = {DType::kF32, 0, lines, {}};
  Product product{
      view_as_matrices(make_problem(given, 1, 0, {}, Activation::kNone, Precision::kFull)), {}};
  product.presplit = as_presplit(buffers.next_result<PresplitBuffer>(), product.view, "a");
  check_presplit(product.view, product.presplit);
  return product;
}

Quantization decode_quantization(const Call& call) {
  const Attributes attributes{call.attributes};
  const auto block_rows = attributes.get<int64_t>("block_rows");
  const auto block_columns = attributes.get<int64_t>("block_columns");
  const bool is_run = block_rows == 1 && block_columns > 0 && block_columns <= kLongestQuantizedRun;
  const bool is_tile =
      block_rows == kQuantizedTile && (block_columns == 1 || block_columns == kQuantizedTile);
  if (!is_run && !is_tile)
    refuse("no quantize kernel takes blocks of ", block_rows, " x ", block_columns);

  Buffers buffers(call);
  const ffi::AnyBuffer x = buffers.next_operand(), codes = buffers.next_result();
  const auto scales = buffers.next_result<ffi::Buffer<ffi::F32>>();
  const auto shape = x.dimensions();
  const int64_t elements = x.element_count();
  if (shape.size() == 0 || elements == 0) refuse("x is empty or a scalar");
  const int64_t columns = shape.back(), rows = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  const int64_t matrices = elements / (rows * columns);
  const size_t blocks = matrices * ceil_div(rows, block_rows) * ceil_div(columns, block_columns);
  if (codes.element_count() != x.element_count() || scales.element_count() != blocks) {
    refuse("x needs ", elements, " codes and ", blocks, " scales, but the results hold ",
           codes.element_count(), " and ", scales.element_count());
  }

  const auto value_type = find_dtype(x), code_type = find_dtype(codes);
  if (!value_type || !is_result_type(*value_type))
    refuse("x is ", x.element_type(), ", but the quantize kernels take f16, bf16 or f32");
  if (!code_type || !is_fp8(*code_type))
    refuse("the codes are ", codes.element_type(), ", but the quantize kernels give e4m3 or e5m2");
  return {Buffers::address_of(x),
          Buffers::address_of(codes),
          Buffers::address_of(scales),
          *value_type,
          {*code_type, attributes.get<float>("largest_scale")},
          matrices,
          rows,
          columns,
          static_cast<int>(block_rows),
          static_cast<int>(block_columns)};
}

}  // namespace jaxgemm
