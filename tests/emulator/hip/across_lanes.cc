// Instructions that move values from lane to lane, or that choose a lane or a register at run time.
#include <bit>

#include "wave.h"

namespace {

// Operand 0 gets the value of another lane of operand `from`.
template <class Source>
Action gather(Statement& s, int from, bool reads_inactive, Source source_of) {
  return [=, result = s.operand(0).at, data = s.operand(from).at](Wave& w) {
    uint32_t moved[kMaxLanes];
    FOR_EACH_LANE(lane, w.exec()) {
      int source = source_of(w, lane) % w.width;
      moved[lane] = reads_inactive || w.exec() >> source & 1 ? w.v[data][source] : 0;
    }
    FOR_EACH_LANE(lane, w.exec()) w.v[result][lane] = moved[lane];
  };
}

// Within each 32 lanes.
Action swizzle(Statement& s) {
  std::string pattern = s.take("offset").value_or("");
  int kept = 31, set = 0, flipped = 0, size, chosen, quad[4];
  char bits[6];
  if (std::sscanf(pattern.c_str(), "swizzle(QUAD_PERM,%d,%d,%d,%d)", quad, quad + 1, quad + 2, quad + 3) == 4)
    return gather(s, 1, false, [=](Wave&, int lane) { return (lane & ~3) | quad[lane & 3]; });
  if (std::sscanf(pattern.c_str(), "swizzle(SWAP,%d)", &size) == 1) flipped = size;
  else if (std::sscanf(pattern.c_str(), "swizzle(REVERSE,%d)", &size) == 1) flipped = size - 1;
  else if (std::sscanf(pattern.c_str(), "swizzle(BROADCAST,%d,%d)", &size, &chosen) == 2) kept = 32 - size, set = chosen;
  else if (std::sscanf(pattern.c_str(), "swizzle(BITMASK_PERM,\"%5[01pi]", bits) == 1) {
    kept = 0;
    for (int bit = 0; bit < 5; ++bit) {
      char letter = bits[4 - bit];
      kept |= std::isalpha(letter) ? 1 << bit : 0, set |= (letter == '1') << bit, flipped |= (letter == 'i') << bit;
    }
  } else throw Fault("its pattern");
  return gather(s, 1, false, [=](Wave&, int lane) { return (lane & 32) | (((lane & kept) | set) ^ flipped); });
}

}  // namespace

Action decode_across_lanes(Statement& s) {
  std::string name = s.opcode.ends_with("_e32") || s.opcode.ends_with("_e64") ? s.opcode.substr(0, s.opcode.size() - 4) : s.opcode;
  if (name == "ds_swizzle_b32") return swizzle(s);
  // RDNA permutes each half of a wave of 64 by itself.
  if (name == "ds_bpermute_b32")
    return gather(s, 2, false, [address = s.operand(1).at, offset = s.take_number("offset"), span = s.is_rdna ? 31 : 63](Wave& w, int lane) {
      return (lane & ~span) | ((w.v[address][lane] + offset) / 4 & span);
    });
  if (name == "v_permlane64_b32") return gather(s, 1, true, [](Wave&, int lane) { return lane ^ 32; });
  if (name == "v_permlane16_b32" || name == "v_permlanex16_b32")
    return gather(s, 1, s.take_list("op_sel", 0)[0], [low = s.operand(2), high = s.operand(3), across = name[10] == 'x' ? 16 : 0](Wave& w, int lane) {
      return ((lane & ~15) ^ across) | ((lane & 8 ? high : low).uniform(w, 4) >> lane % 8 * 4 & 15);
    });
  if (name == "v_movrels_b32" || name == "v_movreld_b32" || (s.opcode == "v_mov_b32_e32" && !s.is_rdna))
    return [result = s.operand(0).at, data = s.operand(1), relative = name[8]](Wave& w) {
      int from = data.at + (relative == 's' ? w.s[kM0] : w.source_index), to = result + (relative == 'd' ? w.s[kM0] : w.result_index);
      if (uint32_t(from | to) >= kVectors) throw Fault("an index past the last register");
      uint32_t same = data.kind == Operand::kVector ? 0 : data.uniform(w, 4);
      FOR_EACH_LANE(lane, w.exec()) w.v[to][lane] = data.kind == Operand::kVector ? w.v[from][lane] : same;
    };
  if (name == "v_readfirstlane_b32")
    return [result = s.operand(0).at, data = s.operand(1).at](Wave& w) { w.s[result] = w.v[data][std::countr_zero(w.exec()) % 64]; };
  if (name == "v_readlane_b32")
    return [result = s.operand(0).at, data = s.operand(1).at, lane = s.operand(2)](Wave& w) { w.s[result] = w.v[data][lane.uniform(w, 4) % w.width]; };
  if (name == "v_writelane_b32")
    return [result = s.operand(0).at, data = s.operand(1), lane = s.operand(2)](Wave& w) { w.v[result][lane.uniform(w, 4) % w.width] = data.uniform(w, 4); };
  if (name == "v_mbcnt_lo_u32_b32" || name == "v_mbcnt_hi_u32_b32")
    return [result = s.operand(0).at, mask = s.operand(1), start = s.operand(2), first = name[8] == 'h' ? 32 : 0](Wave& w) {
      FOR_EACH_LANE(lane, w.exec()) w.v[result][lane] = std::popcount(mask.word(w, lane) & ((1ull << lane) - 1) >> first) + start.word(w, lane);
    };
  return nullptr;
}

// A row is 16 lanes, and a bank is four lanes of each row.
LanePermutation LanePermutation::take(Statement& s) {
  std::function<int(int)> source_of;
  auto has = [&](const char* name) { return s.modifiers.contains(name); };
  auto in_row = [](int lane, int place) { return place < 0 || place > 15 ? -1 : (lane & ~15) | place; };
  if (has("quad_perm")) source_of = [picks = s.take_list("quad_perm", 0)](int lane) { return (lane & ~3) | picks[lane & 3]; };
  else if (has("dpp8")) source_of = [picks = s.take_list("dpp8", 0)](int lane) { return (lane & ~7) | picks[lane & 7]; };
  else if (has("row_shl")) source_of = [=, by = s.take_number("row_shl")](int lane) { return in_row(lane, lane % 16 + by); };
  else if (has("row_shr")) source_of = [=, by = s.take_number("row_shr")](int lane) { return in_row(lane, lane % 16 - by); };
  else if (has("row_ror")) source_of = [=, by = s.take_number("row_ror")](int lane) { return in_row(lane, (lane - by) & 15); };
  else if (has("row_share")) source_of = [=, place = s.take_number("row_share")](int lane) { return in_row(lane, place); };
  else if (has("row_xmask")) source_of = [bits = s.take_number("row_xmask")](int lane) { return lane ^ bits; };
  else if (s.take("row_mirror")) source_of = [](int lane) { return lane ^ 15; };
  else if (s.take("row_half_mirror")) source_of = [](int lane) { return lane ^ 7; };
  else if (has("row_bcast")) source_of = [last = s.take_number("row_bcast")](int lane) { return int(lane & ~last) - 1; };
  else throw Fault("its permutation");
  LanePermutation found{.reads_zero = s.take_number("bound_ctrl") != 0, .reads_inactive = s.take_number("fi") != 0};
  int rows = s.take_number("row_mask", 15), banks = s.take_number("bank_mask", 15);
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    found.source[lane] = source_of(lane);
    found.enabled |= Lanes(rows >> lane / 16 & banks >> lane / 4 % 4 & 1) << lane;
  }
  return found;
}

Lanes LanePermutation::apply(const Wave& w, const uint32_t* from, uint32_t* to) const {
  Lanes written = 0;
  FOR_EACH_LANE(lane, w.exec() & enabled) {
    bool exists = source[lane] >= 0 && (reads_inactive || w.exec() >> source[lane] & 1);
    to[lane] = exists ? from[source[lane]] : 0;
    written |= Lanes(exists || reads_zero) << lane;
  }
  return written;
}
