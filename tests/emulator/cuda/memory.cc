// Loads and stores: their checks, and what they would cost.
#include <algorithm>

#include "ptx.h"

namespace {

enum Space { kGlobal, kShared, kLocal, kGeneric };
// A generic address holds its state space here, above any address of the host.
constexpr int kSpaceShift = 60;

struct Access {
  bool is_store, is_signed;
  Space space;
  Register base;
  int64_t offset;
  int element;
  std::vector<Register> values;
  GlobalAccess global;

  void operator()(Warp& w, Lanes lanes) {
    int bytes = element * values.size();
    uint64_t addresses[kLanes];
    Space where = space;
    FOR_EACH_LANE(lane, lanes) {
      uint64_t address = w.get(base, lane) + offset;
      if (space == kGeneric) where = Space(address >> kSpaceShift), address ^= uint64_t(where) << kSpaceShift;
      if (address & (bytes - 1)) throw Fault("a misaligned access");
      transfer(w, lane, where, addresses[lane] = address, bytes);
    }
    if (w.counters && where == kGlobal) w.counters->count_global(addresses, lanes, bytes);
    if (w.counters && where == kShared) w.counters->count_shared(addresses, lanes, bytes);
  }

  uint8_t* unshared(Warp& w, int lane, Space where, uint64_t address, int bytes) {
    if (where != kLocal) return global.checked(address, bytes, is_store);
    size_t own = w.locals.size() / kLanes;
    if (address >= own || address + bytes > own) throw Fault("an access outside local memory");
    return &w.locals[lane * own + address];
  }

  void transfer(Warp& w, int lane, Space where, uint64_t address, int bytes) {
    int thread = w.first_thread + lane;
    if (is_store) {
      uint8_t data[32 + sizeof(uint64_t)], *next = data;
      for (Register each : values) {
        uint64_t value = w.get(each, lane);
        std::memcpy(next, &value, sizeof value), next += element;
      }
      if (where == kShared) w.shared->write(address, data, bytes, thread);
      else std::memcpy(unshared(w, lane, where, address, bytes), data, bytes);
      return;
    }
    const uint8_t* next = where == kShared ? w.shared->read(address, bytes, thread) : unshared(w, lane, where, address, bytes);
    for (Register each : values) {
      uint64_t value = 0;
      if (element == 4) std::memcpy(&value, next, 4);
      else std::memcpy(&value, next, element);
      w.set(each, lane, extended(value, 8 * element, is_signed)), next += element;
    }
  }
};

Space take_space(Statement& s) {
  std::string name = s.take_any({"global", "const", "shared", "shared::cta", "local"});
  return name.empty() ? kGeneric : name == "local" ? kLocal : name.starts_with("shared") ? kShared : kGlobal;
}

Action load_parameter(Statement& s, const std::string& name, int64_t offset) {
  auto& names = s.function.parameters;
  size_t number = std::find(names.begin(), names.end(), name) - names.begin();
  if (number == names.size()) throw Fault("its parameter");
  return [=, type = s.type(), result = s.place(s.operands[0], s.type().bytes)](Warp& w, Lanes lanes) {
    uint64_t value = 0;
    std::memcpy(&value, static_cast<char*>(w.parameters[number]) + offset, type.bytes);
    FOR_EACH_LANE(lane, lanes) w.set(result, lane, extended(value, 8 * type.bytes, type.kind == Type::kSigned));
  };
}

}  // namespace

Action decode_memory(Statement& s) {
  if (s.opcode == "cvta") {
    s.take("to");
    uint64_t tag = uint64_t(take_space(s)) << kSpaceShift;
    return [=, result = s.operand(0, 8), source = s.operand(1, 8)](Warp& w, Lanes lanes) {
      FOR_EACH_LANE(lane, lanes) w.set(result, lane, w.get(source, lane) ^ tag);
    };
  }
  if (s.opcode != "ld" && s.opcode != "st") return nullptr;
  bool is_store = s.opcode == "st";
  std::string address = s.operands.at(!is_store), base = address.substr(1, address.find_first_of("+]") - 1);
  int64_t offset = address[base.size() + 1] == '+' ? std::stoll(address.substr(base.size() + 2), nullptr, 0) : 0;
  if (!is_store && !s.take_any({"param", "param::entry"}).empty()) return load_parameter(s, base, offset);
  s.take("nc"), s.take_any({"v2", "v4"});
  Type type = s.type();
  Access access{is_store, type.kind == Type::kSigned, take_space(s), s.place(base, 8), offset, type.bytes, s.group(is_store, type.bytes)};
  if (access.space == kShared || access.space == kGeneric)
    s.function.narrowest_shared_access = std::min<int>(s.function.narrowest_shared_access, type.bytes * access.values.size());
  return access;
}
