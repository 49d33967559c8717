// Instructions in which each lane computes by itself.
#pragma once

#include <cfenv>
#include <type_traits>
#include <xmmintrin.h>

#include "ptx.h"

// What arithmetic on a type is done in.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T> || sizeof(T) >= 4, T, float>;

template <class T, class F, class... Sources>
void compute(T* result, int count, Lanes lanes, F f, const Sources*... sources) {
  T computed[2 * kLanes];
  if (count == kLanes && lanes == kEveryLane) {
    for (int at = 0; at < kLanes; ++at) computed[at] = T(f(Wide<Sources>(sources[at])...));
    std::memcpy(result, computed, sizeof(T) * kLanes);
    return;
  }
  for (int at = 0; at < count; ++at)
    if (lanes >> (at * kLanes / count) & 1) result[at] = T(f(Wide<Sources>(sources[at])...));
}

// Operand 0 becomes `f` of the others, which have the given types.
template <class Result, class... Sources, class F>
Action lanewise(Statement& s, F f) {
  int pack = s.type().pack, number = 0;
  if (s.operands.size() != 1 + sizeof...(Sources)) throw Fault("its number of operands");
  Register result = s.operand(0, sizeof(Result) * pack);
  std::tuple places{s.operand(++number, sizeof(Sources) * pack)...};
  return std::apply(
      [=](auto... sources) -> Action {
        return [=](Warp& w, Lanes lanes) { compute(w.at<Result>(result), kLanes * pack, lanes, f, w.at<Sources>(sources)...); };
      },
      places);
}

// These call `make` with a value of the C++ type.
template <class Make>
Action with_integer(Type type, Make make) {
  if (type.is_float() || type.bytes < 2) throw Fault("its type");
  if (type.kind == Type::kSigned) return type.bytes == 2 ? make(int16_t{}) : type.bytes == 4 ? make(int32_t{}) : make(int64_t{});
  return type.bytes == 2 ? make(uint16_t{}) : type.bytes == 4 ? make(uint32_t{}) : make(uint64_t{});
}

template <class Make>
Action with_float(Type type, Make make) {
  if (!type.is_float()) throw Fault("its type");
  if (type.kind == Type::kBrainFloat) return make(BrainFloat{});
  return type.bytes / type.pack == 2 ? make(_Float16{}) : type.bytes == 4 ? make(float{}) : make(double{});
}

// Takes the modifiers for rounding and for flushing subnormal numbers. Approximate instructions round to nearest.
inline Action in_float_mode(Statement& s, Action action) {
  s.take_any({"rn", "approx", "full"});
  std::string rounding = s.take_any({"rz", "rm", "rp"});
  unsigned mode = rounding == "rz" ? _MM_ROUND_TOWARD_ZERO : rounding == "rm" ? _MM_ROUND_DOWN : rounding == "rp" ? _MM_ROUND_UP : 0;
  constexpr unsigned kSubnormalsAreZero = 0x40;
  mode |= s.take("ftz") ? _MM_FLUSH_ZERO_ON | kSubnormalsAreZero : 0;
  if (!mode) return action;
  return [=](Warp& w, Lanes lanes) {
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | mode);
    action(w, lanes);
    _mm_setcsr(before);
  };
}
