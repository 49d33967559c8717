// Arithmetic and comparisons, of integers and floats.
#include <cmath>

#include "lanewise.h"

namespace {

template <class T>
using Twice = std::conditional_t<
    std::is_signed_v<T>, std::conditional_t<sizeof(T) == 2, int32_t, std::conditional_t<sizeof(T) == 4, int64_t, __int128>>,
    std::conditional_t<sizeof(T) == 2, uint32_t, std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>>>;

template <class T>
Action integer_product(Statement& s) {
  using W = Twice<T>;
  std::string part = s.take_any({"lo", "hi", "wide"});
  if (s.opcode == "mad") {
    if (part == "wide") return lanewise<W, T, T, W>(s, [](T a, T b, W c) { return W(a) * b + c; });
    return part == "lo" ? lanewise<T, T, T, T>(s, [](T a, T b, T c) { return a * b + c; }) : nullptr;
  }
  if (part == "wide") return lanewise<W, T, T>(s, [](T a, T b) { return W(a) * b; });
  if (part == "hi") return lanewise<T, T, T>(s, [](T a, T b) { return W(a) * b >> 8 * sizeof(T); });
  return lanewise<T, T, T>(s, [](T a, T b) { return a * b; });
}

template <class T>
Action integer_arithmetic(Statement& s) {
  auto binary = [&](auto f) { return lanewise<T, T, T>(s, f); };
  const std::string& op = s.opcode;
  if (op == "add") return binary([](T a, T b) { return a + b; });
  if (op == "sub") return binary([](T a, T b) { return a - b; });
  if (op == "mul" || op == "mad") return integer_product<T>(s);
  if (op == "min") return binary([](T a, T b) { return std::min(a, b); });
  if (op == "max") return binary([](T a, T b) { return std::max(a, b); });
  // A GPU does not trap on these.
  constexpr bool is_signed = std::is_signed_v<T>;
  if (op == "div") return binary([](T a, T b) { return !b ? T(-1) : is_signed && b == T(-1) ? T(-a) : T(a / b); });
  if (op == "rem") return binary([](T a, T b) { return !b ? T(-1) : is_signed && b == T(-1) ? T(0) : T(a % b); });
  if (op == "neg") return lanewise<T, T>(s, [](T a) { return -a; });
  if (op == "abs") return lanewise<T, T>(s, [](T a) { return a < 0 ? T(-a) : a; });
  return nullptr;
}

template <class T>
Action float_extreme(Statement& s) {
  using W = Wide<T>;
  return lanewise<T, T, T>(s, [keeps_nan = s.take("NaN"), is_min = s.opcode == "min"](W a, W b) {
    if (a != a || b != b) return keeps_nan ? W(NAN) : a != a ? b : a;
    return (a == b ? std::signbit(a) : a < b) == is_min ? a : b;
  });
}

template <class T>
Action float_arithmetic(Statement& s) {
  using W = Wide<T>;
  auto binary = [&](auto f) { return lanewise<T, T, T>(s, f); };
  const std::string& op = s.opcode;
  if (op == "add") return binary([](W a, W b) { return a + b; });
  if (op == "sub") return binary([](W a, W b) { return a - b; });
  if (op == "mul") return binary([](W a, W b) { return a * b; });
  if (op == "div") return binary([](W a, W b) { return a / b; });
  if (op == "copysign") return binary([](W a, W b) { return std::copysign(b, a); });
  if (op == "min" || op == "max") return float_extreme<T>(s);
  using Exact = std::conditional_t<sizeof(T) == 2, double, T>;
  if (op == "fma") return lanewise<T, T, T, T>(s, [](Exact a, Exact b, Exact c) { return std::fma(a, b, c); });
  static const std::map<std::string, W (*)(W)> functions = {
      {"neg", [](W a) { return -a; }},
      {"abs", [](W a) { return std::abs(a); }},
      {"rcp", [](W a) { return 1 / a; }},
      {"sqrt", [](W a) { return std::sqrt(a); }},
      {"rsqrt", [](W a) { return W(1 / std::sqrt(double(a))); }},
      {"ex2", [](W a) { return std::exp2(a); }},
      {"lg2", [](W a) { return std::log2(a); }},
      {"sin", [](W a) { return std::sin(a); }},
      {"cos", [](W a) { return std::cos(a); }},
      {"tanh", [](W a) { return std::tanh(a); }},
  };
  return functions.contains(op) ? lanewise<T, T>(s, functions.at(op)) : nullptr;
}

// A comparison holds for some of these four outcomes.
enum Outcome { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

int take_outcomes(Statement& s) {
  static const std::map<std::string, int> ordered = {
      {"eq", kEqual}, {"ne", kLess | kGreater}, {"lt", kLess}, {"le", kLess | kEqual}, {"gt", kGreater},
      {"ge", kGreater | kEqual}, {"lo", kLess}, {"ls", kLess | kEqual}, {"hi", kGreater}, {"hs", kGreater | kEqual},
      {"num", kLess | kEqual | kGreater}, {"nan", kUnordered}};
  for (auto& [name, outcomes] : ordered) {
    if (s.take(name)) return outcomes;
    if (s.take(name + "u")) return outcomes | kUnordered;
  }
  throw Fault("its comparison");
}

template <class T>
Action comparison(Statement& s) {
  int outcomes = take_outcomes(s), pack = s.type().pack;
  std::vector<Register> results = s.group(0, 0);
  Register first = s.operand(1, s.type().bytes), second = s.operand(2, s.type().bytes);
  char join = (s.take_any({"and", "or", "xor"}) + " ")[0];
  if (s.operands.size() != (join == ' ' ? 3 : 4) || int(results.size()) != pack) throw Fault("its number of operands");
  bool is_negated = s.operands.back()[0] == '!';
  Register third = s.place(join == ' ' ? "0" : s.operands[3].substr(is_negated), 0);
  return [=](Warp& w, Lanes lanes) {
    for (int part = 0; part < pack; ++part) {
      Lanes holds = 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        Wide<T> a = w.at<T>(first)[lane * pack + part], b = w.at<T>(second)[lane * pack + part];
        holds |= Lanes(((a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered) & outcomes) != 0) << lane;
      }
      Lanes other = is_negated ? ~w.truth(third) : w.truth(third);
      holds = join == 'a' ? holds & other : join == 'x' ? holds ^ other : holds | other;
      w.truth(results[part]) = (w.truth(results[part]) & ~lanes) | (holds & lanes);
    }
  };
}

}  // namespace

Action decode_arithmetic(Statement& s) {
  if (s.types.size() != 1) return nullptr;
  bool compares = s.opcode == "setp";
  if (!s.type().is_float())
    return with_integer(s.type(), [&]<class T>(T) { return compares ? comparison<T>(s) : integer_arithmetic<T>(s); });
  Action action = with_float(s.type(), [&]<class T>(T) { return compares ? comparison<T>(s) : float_arithmetic<T>(s); });
  return action ? in_float_mode(s, action) : nullptr;
}
