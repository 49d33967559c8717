// Moves, selections, logic, shifts and bit fields.
#include <bit>

#include "lanewise.h"

namespace {

Action predicate_logic(Statement& s) {
  static const std::map<std::string, Lanes (*)(Lanes, Lanes)> functions = {
      {"mov", [](Lanes a, Lanes) { return a; }},       {"not", [](Lanes a, Lanes) { return ~a; }},
      {"and", [](Lanes a, Lanes b) { return a & b; }}, {"or", [](Lanes a, Lanes b) { return a | b; }},
      {"xor", [](Lanes a, Lanes b) { return a ^ b; }}};
  if (!functions.contains(s.opcode)) return nullptr;
  Register result = s.operand(0, 0), a = s.operand(1, 0), b = s.operand(s.operands.size() - 1, 0);
  return [=, f = functions.at(s.opcode)](Warp& w, Lanes lanes) {
    w.truth(result) = (w.truth(result) & ~lanes) | (f(w.truth(a), w.truth(b)) & lanes);
  };
}

// `mov.b32 {low, high}, whole`, or the reverse.
Action repacking(Statement& s) {
  bool splits = s.operands[0][0] == '{';
  int bytes = s.type().bytes / s.group(!splits, 1).size();
  std::vector<Register> parts = s.group(!splits, bytes);
  Register whole = s.operand(splits, s.type().bytes);
  return [=](Warp& w, Lanes lanes) {
    FOR_EACH_LANE(lane, lanes) {
      uint64_t value = splits ? w.get(whole, lane) : 0;
      for (size_t at = 0; at < parts.size(); ++at) {
        if (splits) w.set(parts[at], lane, value >> 8 * bytes * at);
        else value |= w.get(parts[at], lane) << 8 * bytes * at;
      }
      w.set(whole, lane, value);
    }
  };
}

template <class T>
Action selection(Statement& s) {
  Register result = s.operand(0, sizeof(T)), a = s.operand(1, sizeof(T)), b = s.operand(2, sizeof(T)), test = s.operand(3, 0);
  return [=](Warp& w, Lanes lanes) {
    T holds[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) holds[lane] = w.truth(test) >> lane & 1;
    compute(w.at<T>(result), kLanes, lanes, [](T c, T x, T y) { return c ? x : y; }, holds, w.at<T>(a), w.at<T>(b));
  };
}

uint32_t permuted(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int at = 0; at < 4; ++at, selectors >>= 4) {
    int8_t byte = (uint64_t(b) << 32 | a) >> 8 * (selectors & 7);
    result |= uint32_t(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * at;
  }
  return result;
}

Action funnel_shift(Statement& s) {
  using U = uint32_t;
  bool is_left = s.take_any({"l", "r"}) == "l", wraps = s.take_any({"wrap", "clamp"}) == "wrap";
  return lanewise<U, U, U, U>(s, [=](U low, U high, U by) {
    uint64_t both = uint64_t(high) << 32 | low;
    by = wraps ? by % 32 : std::min(by, 32u);
    return is_left ? both << by >> 32 : both >> by;
  });
}

template <class T>
Action on_bits(Statement& s) {
  using U = uint32_t;
  using Unsigned = std::make_unsigned_t<T>;
  static constexpr U kBits = 8 * sizeof(T);
  const std::string& op = s.opcode;
  if (op == "and") return lanewise<T, T, T>(s, [](T a, T b) { return a & b; });
  if (op == "or") return lanewise<T, T, T>(s, [](T a, T b) { return a | b; });
  if (op == "xor") return lanewise<T, T, T>(s, [](T a, T b) { return a ^ b; });
  if (op == "not") return lanewise<T, T>(s, [](T a) { return ~a; });
  if (op == "clz") return lanewise<U, T>(s, [](T a) { return std::countl_zero(Unsigned(a)); });
  if (op == "popc") return lanewise<U, T>(s, [](T a) { return std::popcount(Unsigned(a)); });
  if (op == "shl") return lanewise<T, T, U>(s, [](T a, U by) { return by < kBits ? T(Unsigned(a) << by) : T(0); });
  if (op == "shr") return lanewise<T, T, U>(s, [](T a, U by) { return by < kBits ? T(a >> by) : T(a < 0 ? -1 : 0); });
  if (op == "bfe")
    return lanewise<T, T, U, U>(s, [](T a, U start, U length) {
      start = std::min(start % 256, kBits), length = std::min(length % 256, kBits);
      return length ? extended(__int128(a) >> start, length, std::is_signed_v<T>) : 0;
    });
  if (op == "bfi")
    return lanewise<T, T, T, U, U>(s, [](T field, T into, U start, U length) {
      start = std::min(start % 256, kBits), length = std::min(length % 256, kBits);
      __int128 mask = ((__int128(1) << length) - 1) << start;
      return (into & ~mask) | (__int128(field) << start & mask);
    });
  return nullptr;
}

}  // namespace

Action decode_bits(Statement& s) {
  if (s.types.size() != 1) return nullptr;
  if (s.type().kind == Type::kPredicate) return predicate_logic(s);
  if (s.opcode == "prmt") return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(s, permuted);
  if (s.opcode == "shf") return funnel_shift(s);
  if (s.opcode == "mov" && (s.operands.at(0)[0] == '{' || s.operands.at(1)[0] == '{')) return repacking(s);
  Type bits{Type::kBits, s.type().bytes};
  if (s.opcode == "mov") return with_integer(bits, [&]<class T>(T) { return lanewise<T, T>(s, [](T a) { return a; }); });
  if (s.opcode == "selp") return with_integer(bits, [&]<class T>(T) { return selection<T>(s); });
  return s.type().is_float() ? nullptr : with_integer(s.type(), [&]<class T>(T) { return on_bits<T>(s); });
}
