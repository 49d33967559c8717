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

// D = A * B + C, of 16x16 by 16x8 halves. Four lanes in a row hold one row of A, C and D, and one column of B.
Action matrix_product(Statement& s) {
  if (!(s.take("aligned") && s.take("m16n8k16") && s.take("row") && s.take("col"))) throw Fault("its shape");
  Type sum = s.types.at(0), factor = s.types.at(1);
  if (!factor.is_float() || factor.bytes != 2 || s.type().bytes != sum.bytes) throw Fault("its types");
  std::vector<Register> d = s.group(0, 4), a = s.group(1, 4), b = s.group(2, 4), c = s.group(3, 4);
  auto element = [](Warp& w, const std::vector<Register>& fragment, Type type, int lane, int number) -> float {
    if (type.bytes == 4) return w.at<float>(fragment[number])[lane];
    uint16_t bits = w.get(fragment[number / 2], lane) >> 16 * (number % 2);
    return type.kind == Type::kFloat ? float(bit_cast<_Float16>(bits)) : float(bit_cast<BrainFloat>(bits));
  };
  return [=](Warp& w, Lanes) {
    float sums[kLanes][4];
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int number = 0; number < 4; ++number) {
        int row = lane / 4, half = number / 2, column = lane % 4 * 2 + number % 2;
        float& total = sums[lane][number] = element(w, c, sum, lane, number);
        for (int k = 0; k < 16; ++k)
          total += element(w, a, factor, 4 * row + k / 2 % 4, k / 8 * 4 + half * 2 + k % 2) *
                   element(w, b, factor, 4 * column + k / 2 % 4, k / 8 * 2 + k % 2);
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int number = 0; number < 4; ++number) {
        if (sum.bytes == 4) w.at<float>(d[number])[lane] = sums[lane][number];
        else w.at<_Float16>(d[number / 2])[2 * lane + number % 2] = sums[lane][number];
      }
    }
  };
}

}  // namespace

Action decode_collective(Statement& s) {
  if (s.opcode == "shfl" && s.take("sync")) return shuffle(s);
  return s.opcode == "mma" && s.take("sync") ? matrix_product(s) : nullptr;
}
