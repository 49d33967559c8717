// Instructions that the lanes of a warp execute together.
#include <algorithm>

#include "ptx.h"

namespace {

Action shuffle(Statement& s) {
  char mode = s.take_any({"bfly", "down", "up", "idx"}).at(0);
  std::vector<Register> results = s.group(0, 4);
  Register value = s.operand(1, 4), distance = s.operand(2, 4), limits = s.operand(3, 4);
  return [=](Warp& w, Lanes lanes) {
    uint32_t offered[kLanes];
    std::memcpy(offered, w.at<uint32_t>(value), sizeof offered);
    FOR_EACH_LANE(each, lanes) {
      int lane = each, by = w.get(distance, lane) % kLanes, segment = w.get(limits, lane) >> 8 & 31;
      int bound = (lane & segment) | (w.get(limits, lane) & 31 & ~segment);
      int source = mode == 'b' ? lane ^ by : mode == 'd' ? lane + by : mode == 'u' ? lane - by : (lane & segment) | (by & ~segment);
      bool is_valid = mode == 'u' ? source >= bound : source <= bound;
      source = is_valid ? source : lane;
      w.set(results[0], lane, lanes >> source & 1 ? offered[source] : ~0u);
      if (results.size() > 1) w.truth(results[1]) = (w.truth(results[1]) & ~(1u << lane)) | Lanes(is_valid) << lane;
    }
  };
}

// D = A * B + C, of 16 rows and 8 columns. Four lanes in a row hold one row of A, C and D, and one column of B.
// A register has a run of one row of A, or of the row 8 below; further registers go on along the depth.
template <class A, class B, class Sum, class Stored>
Action matrix_product(Statement& s, int depth) {
  std::vector<Register> d = s.group(0, 4), a = s.group(1, 4), b = s.group(2, 4), c = s.group(3, 4);
  constexpr int kRun = 4 / sizeof(A), kInRegister = 4 / sizeof(Stored);
  if (int(b.size()) * 4 * kRun != depth || a.size() != 2 * b.size() || d.size() * kInRegister != 4) throw Fault("its registers");
  return [=](Warp& w, Lanes) {
    Sum left[32][16], right[32][8], sums[16][8];
    auto sum_in = [&](const std::vector<Register>& fragment, int row, int column) -> Stored& {
      int number = row / 8 * 2 + column % 2;
      return w.at<Stored>(fragment[number / kInRegister])[(row % 8 * 4 + column / 2) * kInRegister + number % kInRegister];
    };
    for (int k = 0; k < depth; ++k) {
      int part = k / (4 * kRun), within = k % (4 * kRun);
      for (int row = 0; row < 16; ++row) left[k][row] = Sum(w.at<A>(a[2 * part + row / 8])[row % 8 * 4 * kRun + within]);
      for (int column = 0; column < 8; ++column) right[k][column] = Sum(w.at<B>(b[part])[column * 4 * kRun + within]);
    }
    for (int at = 0; at < 16 * 8; ++at) sums[at / 8][at % 8] = sum_in(c, at / 8, at % 8);
    for (int k = 0; k < depth; ++k)
      for (int row = 0; row < 16; ++row)
        for (int column = 0; column < 8; ++column) sums[row][column] += left[k][row] * right[k][column];
    for (int at = 0; at < 16 * 8; ++at) sum_in(d, at / 8, at % 8) = Stored(sums[at / 8][at % 8]);
    if (w.counters) w.counters->matrix_multiply_adds += 16 * 8 * depth;
  };
}

Action matrix_product(Statement& s) {
  std::string shape = s.take_any({"m16n8k8", "m16n8k16", "m16n8k32"});
  if (shape.empty() || !(s.take("aligned") && s.take("row") && s.take("col"))) throw Fault("its shape");
  int depth = std::stoi(shape.substr(6));
  Type sum = s.types.at(0), a = s.types.at(1), b = s.types.at(2);
  if (s.type().bytes != sum.bytes || a.kind != b.kind) throw Fault("its types");
  if (a.kind == Type::kSigned && a.bytes == 1) return matrix_product<int8_t, int8_t, int32_t, int32_t>(s, depth);
  if (a.kind == Type::kBrainFloat) return matrix_product<BrainFloat, BrainFloat, float, float>(s, depth);
  if (a.kind != Type::kFloat || a.bytes != 2) throw Fault("its types");
  return sum.bytes == 2 ? matrix_product<_Float16, _Float16, float, _Float16>(s, depth) : matrix_product<_Float16, _Float16, float, float>(s, depth);
}

}  // namespace

Action decode_collective(Statement& s) {
  if (s.opcode == "shfl" && s.take("sync")) return shuffle(s);
  return s.opcode == "mma" && s.take("sync") ? matrix_product(s) : nullptr;
}
