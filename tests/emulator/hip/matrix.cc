// D = A * B + C for a whole wave: CDNA's MFMA and RDNA's WMMA.
#include <regex>

#include "wave.h"

namespace {

struct Shape {
  int size, depth;  // D is square.
  bool is_wmma;

  // A lane holds a run of one row of A, or one column of B. With WMMA that is all of it, and every 16 lanes repeat.
  int run() const { return is_wmma ? depth : depth * size / kMaxLanes; }
  // The row of D that a register of a lane holds. The lane's number within `size` is the column.
  int row(int number, int lane, int width) const {
    int groups = width / size;
    return is_wmma ? number * groups + lane / size : number % 4 + 4 * (lane / size + groups * (number / 4));
  }
};

template <class Element>
Element element(const Wave& w, int first, int lane, int number) {
  int in_a_word = 4 / sizeof(Element);
  return bit_cast<Element>(w.v[first + number / in_a_word][lane] >> number % in_a_word * 8 * sizeof(Element));
}

template <class Element, class Sum>
void unpack(const Wave& w, Shape shape, int first, Sum (*by_depth)[32]) {
  int run = shape.run(), lanes = shape.is_wmma ? 16 : w.width;
  for (int lane = 0; lane < lanes; ++lane)
    for (int number = 0; number < run; ++number) by_depth[lane / shape.size * run + number][lane % shape.size] = Sum(element<Element>(w, first, lane, number));
  for (size_t word = 0; word < run * sizeof(Element) / 4; ++word)
    if (std::memcmp(w.v[first + word], w.v[first + word] + lanes, 4 * (w.width - lanes))) throw Fault("a factor that its lanes do not repeat");
}

// Sums in f16 take the lower half of each register.
template <class A, class B, class Sum, class Stored = Sum>
Action product(Statement& s, Shape shape) {
  Operand d = s.operand(0), a = s.operand(1), b = s.operand(2), c = s.operand(3);
  if (a.kind != Operand::kVector || b.kind != Operand::kVector) throw Fault("its factors");
  return [=](Wave& w) {
    if (w.exec() != ~0ull >> (64 - w.width)) throw Fault("only some lanes of a wave reach it");
    alignas(64) Sum left[32][32], right[32][32], sums[32][32];
    unpack<A>(w, shape, a.at, left), unpack<B>(w, shape, b.at, right);
    auto for_each_sum = [&](auto visit) {
      for (int number = 0; number < d.count; ++number)
        for (int first = 0; first < w.width; first += 16)
          for (Sum *row = &sums[shape.row(number, first, w.width)][first % shape.size], *sum = row; sum < row + 16; ++sum)
            visit(*sum, number, first + (sum - row));
    };
    uint32_t constant = c.bits(sizeof(Stored), std::is_floating_point_v<Sum>);
    for_each_sum([&](Sum& sum, int number, int lane) { sum = bit_cast<Stored>(c.kind == Operand::kVector ? w.v[c.at + number][lane] : constant); });
    for (int first = 0; first < shape.size; first += 16)
      for (int k = 0; k < shape.depth; ++k)
        for (int row = 0; row < shape.size; ++row)
          for (int column = first; column < first + 16; ++column) {
            if constexpr (std::is_integral_v<Sum>) sums[row][column] += left[k][row] * right[k][column];
            else sums[row][column] = __builtin_fmaf(left[k][row], right[k][column], sums[row][column]);
          }
    for_each_sum([&](Sum& sum, int number, int lane) { *reinterpret_cast<Stored*>(&w.v[d.at + number][lane]) = Stored(sum); });
    if (w.counters) w.counters->matrix_multiply_adds += shape.size * shape.size * shape.depth;
  };
}

// 16x16x4 in f64. An element takes two registers, and the lanes' groups take the rows of D in turn.
Action product_of_doubles(Statement& s) {
  Operand d = s.operand(0), a = s.operand(1), b = s.operand(2), c = s.operand(3);
  if (a.kind != Operand::kVector || b.kind != Operand::kVector) throw Fault("its factors");
  return [=](Wave& w) {
    if (w.exec() != ~0ull) throw Fault("only some lanes of a wave reach it");
    auto held = [&](int first, int lane) { return bit_cast<double>(w.v[first][lane] | uint64_t(w.v[first + 1][lane]) << 32); };
    double sums[4][kMaxLanes];
    for (int number = 0; number < 4; ++number)
      for (int lane = 0; lane < kMaxLanes; ++lane) {
        double& sum = sums[number][lane] = c.kind == Operand::kVector ? held(c.at + 2 * number, lane) : bit_cast<double>(c.bits(8, true));
        for (int k = 0; k < 4; ++k) sum = __builtin_fma(held(a.at, 16 * k + 4 * number + lane / 16), held(b.at, 16 * k + lane % 16), sum);
      }
    for (int word = 0; word < 8; ++word)
      for (int lane = 0; lane < kMaxLanes; ++lane) w.v[d.at + word][lane] = bit_cast<uint64_t>(sums[word / 2][lane]) >> word % 2 * 32;
    if (w.counters) w.counters->matrix_multiply_adds += 16 * 16 * 4;
  };
}

}  // namespace

Action decode_matrix(Statement& s) {
  if (s.opcode == "v_mfma_f64_16x16x4_f64") return product_of_doubles(s);
  static const std::regex form(R"(v_(mfma|wmma)_(f32|f16|i32)_(16|32)x\3x(\d+)_(f32|f16|bf16|i8|iu8))");
  std::smatch parts;
  if (!std::regex_match(s.opcode, parts, form)) return nullptr;
  Shape shape{std::stoi(parts[3]), std::stoi(parts[4]), parts[1] == "wmma"};
  if (parts[5] == "f32") return product<float, float, float>(s, shape);
  if (parts[5] == "bf16") return product<BrainFloat, BrainFloat, float>(s, shape);
  if (parts[5] == "f16") return parts[2] == "f16" ? product<_Float16, _Float16, float, _Float16>(s, shape) : product<_Float16, _Float16, float>(s, shape);
  std::vector<int> is_signed = s.take_list("neg_lo", parts[5] == "i8");
  if (is_signed[0]) return is_signed[1] ? product<int8_t, int8_t, int32_t>(s, shape) : product<int8_t, uint8_t, int32_t>(s, shape);
  return is_signed[1] ? product<uint8_t, int8_t, int32_t>(s, shape) : product<uint8_t, uint8_t, int32_t>(s, shape);
}
