// The cases that a mixed-input mainloop tells apart. Two warps cannot hide each other's branches,
// so the common ones have loops of their own.
#pragma once

#include <cstdint>
#include <span>

#include "codes/mixed_config.h"

namespace jaxgemm {

enum class CodeStorage : uint8_t {
  kBytes,
  kPacked,   // see packing.h
  kNibbles,  // XLA's own 4-bit arrays: neighbours along the unit stride share a byte
};

enum class CodeKind : uint8_t { kInteger, kE2M1, kE4M3, kE5M2 };

// How a code's value takes its zero and its scale. It follows from the types and the Scaling.
enum class ScaleMath : uint8_t {
  kNone,
  kPairs,     // in the wide type, which holds the scale and the difference exactly
  kTwoTerms,  // likewise, with the scale as the sum of two
  kFloats,    // through f32
  kSums,      // it takes only its zero
};

struct CodeForm {
  CodeStorage storage;
  bool k_major;
  CodeKind kind;
  ScaleMath math;
  // A line of the table of scales has an entry for each pair of k, and serves a run of rows.
  // Otherwise it has one for each pair of rows, and serves a run of K.
  bool table_along_k = false;

  bool operator==(const CodeForm&) const = default;
};

// Those with their own loops in Widening::kAny. All others share one that branches.
inline constexpr CodeForm kSkinnyForms[] = {
    // Scales for each channel, or none.
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kBytes, true, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kBytes, false, CodeKind::kE4M3, ScaleMath::kNone},
    {CodeStorage::kBytes, true, CodeKind::kE4M3, ScaleMath::kNone},
    {CodeStorage::kNibbles, false, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kNibbles, true, CodeKind::kInteger, ScaleMath::kNone},
    // Groups and blocks.
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kPairs},
    {CodeStorage::kBytes, true, CodeKind::kE4M3, ScaleMath::kFloats},
};

// That kernel has no registers for the loop that branches, and takes no others.
inline constexpr CodeForm kSumScalingForms[] = {
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kSums},
    {CodeStorage::kBytes, true, CodeKind::kInteger, ScaleMath::kSums},
    {CodeStorage::kBytes, false, CodeKind::kE4M3, ScaleMath::kSums},
    {CodeStorage::kBytes, true, CodeKind::kE4M3, ScaleMath::kSums},
    {CodeStorage::kPacked, false, CodeKind::kInteger, ScaleMath::kSums},
};

// A wide tile hides more, and each of its loops is slow to compile.
inline constexpr CodeForm kWideForms[] = {
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kBytes, true, CodeKind::kInteger, ScaleMath::kNone},
    // The backward product of packed groups.
    {CodeStorage::kPacked, true, CodeKind::kInteger, ScaleMath::kPairs, true},
};

constexpr std::span<const CodeForm> common_forms(const MixedConfig& config) {
  if (config.scaling == Scaling::kSums) return kSumScalingForms;
  if (config.is_skinny()) return kSkinnyForms;
  return kWideForms;
}

}  // namespace jaxgemm
