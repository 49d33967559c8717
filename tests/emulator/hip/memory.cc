// Loads and stores: of global memory, of buffers with bounds, of a lane's scratch space and of shared memory.
#include <regex>

#include "wave.h"

namespace {

// How a lane's bytes lie in its registers.
struct Data {
  bool is_store, is_signed = false;
  int bytes = 0, half = -1;  // With `d16`, only one half of a register is involved.
  int at = 0;

  static std::optional<Data> named(bool is_store, std::string type) {
    static const std::map<std::string, int> sizes = {
        {"byte", 1}, {"ubyte", 1}, {"sbyte", -1}, {"short", 2}, {"ushort", 2}, {"sshort", -2}, {"dword", 4}, {"dwordx2", 8},
        {"dwordx3", 12}, {"dwordx4", 16}, {"dwordx8", 32}, {"dwordx16", 64}, {"b8", 1}, {"u8", 1}, {"i8", -1}, {"b16", 2},
        {"u16", 2}, {"i16", -2}, {"b32", 4}, {"b64", 8}, {"b96", 12}, {"b128", 16}, {"b256", 32}, {"b512", 64}};
    static const std::regex halves("_?d16(_hi)?_?");
    int half = type.find("d16") == type.npos ? -1 : type.find("_hi") != type.npos;
    auto found = sizes.find(std::regex_replace(type, halves, ""));
    if (found == sizes.end()) return std::nullopt;
    return Data{is_store, found->second < 0, std::abs(found->second), half};
  }

  void get(const Wave& w, int lane, uint8_t* to) const {
    uint32_t words[4];
    for (int word = 0; word * 4 < bytes; ++word) words[word] = w.v[at + word][lane] >> (half == 1 ? 16 : 0);
    std::memcpy(to, words, bytes);
  }

  // CDNA's registers have error correction, with which a load into one half clears the other.
  void set(Wave& w, int lane, const uint8_t* from, bool keeps_other_half) const {
    for (int word = 0; word < bytes / 4; ++word) std::memcpy(&w.v[at + word][lane], from + 4 * word, 4);
    if (bytes >= 4) return;
    uint32_t value = extended(from[0] | (bytes == 2 ? from[1] << 8 : 0), 8 * bytes, is_signed), &old = w.v[at][lane];
    old = half < 0 ? value : (value & 0xFFFF) << 16 * half | (keeps_other_half ? old & 0xFFFF0000u >> 16 * half : 0);
  }
};

uint64_t wide(const Wave& w, const Operand& address, int lane) {
  return w.v[address.at][lane] | (address.count == 2 ? uint64_t(w.v[address.at + 1][lane]) << 32 : 0);
}

Action scalar_load(Statement& s, int bytes) {
  Operand result = s.operand(0), base = s.operand(1), distance = s.operand(2);
  return [=, offset = s.take_number("offset"), global = GlobalAccess()](Wave& w) mutable {
    uint64_t address = w.pair(base.at) + offset + (distance.kind == Operand::kInteger ? distance.integer : distance.uniform(w, 4));
    // LLVM widens three words to four if they start at a multiple of eight bytes, and ignores the last.
    bool may_be_widened = bytes == 16 && address % 16 == 8;
    if (may_be_widened) global.checked(address + 8, 8, false);
    std::memcpy(&w.s[result.at], global.checked(address & ~3ull, may_be_widened ? 8 : bytes, false), bytes);
    if (w.counters) w.counters->count_global(&address, 1, bytes);
  };
}

// `flat` addresses are taken for global ones, since LLVM knows the space of every other.
Action global_or_scratch(Statement& s, Data data, bool is_scratch) {
  Operand address = s.operand(!data.is_store), base = s.operands.size() > 2 ? s.operand(2) : Operand();
  data.at = s.operand(data.is_store).at;
  return [=, offset = s.take_number("offset"), keeps = s.is_rdna, global = GlobalAccess()](Wave& w) mutable {
    uint64_t addresses[kMaxLanes], start = offset + base.uniform(w, is_scratch ? 4 : 8);
    size_t own = w.scratch.size() / kMaxLanes;
    FOR_EACH_LANE(lane, w.exec()) {
      uint64_t at = addresses[lane] = start + (address.kind == Operand::kOff ? 0 : wide(w, address, lane));
      if (is_scratch && uint32_t(at) + uint64_t(data.bytes) > own) throw Fault("an access outside scratch memory");
      uint8_t* place = is_scratch ? &w.scratch[lane * own + uint32_t(at)] : global.checked(at, data.bytes, data.is_store);
      data.is_store ? data.get(w, lane, place) : data.set(w, lane, place, keeps);
    }
    if (w.counters && !is_scratch) w.counters->count_global(addresses, w.exec(), data.bytes);
  };
}

// Each word past the end that the descriptor gives is read as zero, and is not stored.
Action buffer(Statement& s, Data data) {
  Operand address = s.operand(1), descriptor = s.operand(2), unchecked = s.operand(3);
  data.at = s.operand(0).at;
  if (s.take("offen").has_value() == (address.kind == Operand::kOff)) throw Fault("its addressing");
  return [=, offset = s.take_number("offset"), keeps = s.is_rdna, global = GlobalAccess()](Wave& w) mutable {
    uint64_t addresses[kMaxLanes], start = extended(w.pair(descriptor.at), 48, false) + unchecked.uniform(w, 4), size = w.s[descriptor.at + 2];
    int word = std::min(data.bytes, 4);
    Lanes inside = 0;
    FOR_EACH_LANE(lane, w.exec()) {
      uint64_t at = uint32_t(offset + (address.kind == Operand::kOff ? 0 : w.v[address.at][lane]));
      int bytes = at < size ? std::min<uint64_t>(data.bytes, (size - at) / word * word) : 0;
      uint8_t moved[16] = {}, *place = bytes ? global.checked(addresses[lane] = start + at, bytes, data.is_store) : moved;
      inside |= Lanes(bytes > 0) << lane;
      if (data.is_store) data.get(w, lane, moved), std::memmove(place, moved, bytes);
      else std::memmove(moved, place, bytes), data.set(w, lane, moved, keeps);
    }
    if (w.counters) w.counters->count_global(addresses, inside, data.bytes);
  };
}

// The forms with two addresses count their offsets in elements, or in 64 of those.
Action shared(Statement& s, Data data, bool has_two, int spacing) {
  std::vector<std::pair<Data, int64_t>> parts;
  for (int part = 0; part <= has_two; ++part) {
    data.at = data.is_store ? s.operand(1 + part).at : s.operand(0).at + part * data.bytes / 4;
    parts.emplace_back(data, has_two ? s.take_number("offset" + std::to_string(part)) * data.bytes * spacing : s.take_number("offset"));
  }
  *s.narrowest_shared_access = std::min(*s.narrowest_shared_access, data.bytes);
  return [=, address = s.operand(!data.is_store).at, keeps = s.is_rdna](Wave& w) {
    uint32_t starts[kMaxLanes];
    std::memcpy(starts, w.v[address], sizeof starts);
    for (const auto& [part, offset] : parts) {
      uint64_t addresses[kMaxLanes];
      FOR_EACH_LANE(lane, w.exec()) {
        uint8_t moved[16];
        addresses[lane] = uint32_t(starts[lane] + offset);
        if (part.is_store) part.get(w, lane, moved), w.shared->write(addresses[lane], moved, part.bytes, w.number);
        else part.set(w, lane, w.shared->read(addresses[lane], part.bytes, w.number), keeps);
      }
      if (w.counters) w.counters->count_shared(addresses, w.exec(), part.bytes);
    }
  };
}

}  // namespace

Action decode_memory(Statement& s) {
  static const std::regex access("(s|global|flat|scratch|buffer|ds)_(load|read|store|write)(2|_2addr)?(st64|_stride64)?_(.*)");
  static const std::regex of_caches("buffer_(gl[01]_inv|inv|wbl2)");
  if (std::regex_match(s.opcode, of_caches)) return s.modifiers.clear(), [](Wave&) {};
  std::smatch parts;
  if (!std::regex_match(s.opcode, parts, access)) return nullptr;
  auto data = Data::named(parts[2] == "store" || parts[2] == "write", parts[5]);
  if (!data || (parts[1] == "s" && data->is_store)) return nullptr;
  for (auto hint : {"sc0", "sc1", "nt", "glc", "slc", "dlc"}) s.take(hint);
  if (parts[1] == "s") return scalar_load(s, data->bytes);
  if (parts[1] == "ds") return shared(s, *data, parts[3].matched, parts[4].matched ? 64 : 1);
  return parts[1] == "buffer" ? buffer(s, *data) : global_or_scratch(s, *data, parts[1] == "scratch");
}
