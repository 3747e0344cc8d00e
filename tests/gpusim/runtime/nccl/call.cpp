// NCCL's element types, and sums in ring order.
#include "nccl/call.hpp"

#include <array>

#include "cudart/numbers.hpp"

namespace weft::gpusim {
namespace {

// Calls `visit` with a value of the element type and the type's name. Unsigned sums have the bits of signed
// ones.
template <class Visitor>
auto with_type(ncclDataType_t type, Visitor visit) {
  switch (type) {
    case ncclInt8:
      return visit(uint8_t{}, "int8");
    case ncclUint8:
      return visit(uint8_t{}, "uint8");
    case ncclInt32:
      return visit(uint32_t{}, "int32");
    case ncclInt64:
      return visit(uint64_t{}, "int64");
    case ncclFloat16:
      return visit(__half{}, "fp16");
    case ncclBfloat16:
      return visit(__nv_bfloat16{}, "bf16");
    case ncclFloat32:
      return visit(float{}, "fp32");
    case ncclFloat64:
      return visit(double{}, "fp64");
    default:
      fault("NCCL's data type {} is not simulated", static_cast<int>(type));
  }
}

}  // namespace

uint64_t Terms::element_bytes() const {
  return with_type(type, [](auto element, const char*) { return sizeof element; });
}

std::string Terms::describe() const {
  static constexpr std::array names{"an all-reduce", "a reduce-scatter", "an all-gather", "a transfer"};
  return fmt::format("{} of {} {}", names.at(static_cast<size_t>(pattern)), count,
                     with_type(type, [](auto, const char* name) { return name; }));
}

void sum_parts(const Terms& terms, int rank, int ranks, std::span<const std::byte> parts, std::byte* output) {
  with_type(terms.type, [&]<class Element>(Element, const char*) {
    using Wide = std::conditional_t<std::is_class_v<Element>, float, Element>;
    for (uint64_t i = 0; i < terms.count; ++i) {
      const uint64_t first = terms.pattern == Pattern::reduce_scatter ? rank + 1 : i * ranks / terms.count;
      const auto part = [&](int hop) {
        return load<Element>(parts.data(), (first + hop) % ranks * terms.count + i);
      };
      Element sum = part(0);
      for (int hop = 1; hop < ranks; ++hop) sum = Element(Wide(sum) + Wide(part(hop)));
      store(output, i, sum);
    }
  });
}

}  // namespace weft::gpusim
