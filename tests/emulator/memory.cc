// Loads and stores: their checks, and what they would cost.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "ptx.h"

namespace {

enum Space { kGlobal, kShared, kLocal, kGeneric };
// A generic address holds its state space here, above any address of the host.
constexpr int kSpaceShift = 60;
constexpr int kSectorBytes = 32, kBanks = 32, kBankBytes = 4;
constexpr int16_t kSeveral = -1;

std::mutex allocations_mutex;
std::map<uint64_t, uint64_t> allocations;  // From start to end.
std::atomic<uint64_t> releases;

struct Allocation {
  uint64_t start = 0, end = 0, as_of = 0;
};

void check_global(uint64_t address, int bytes, Allocation& last) {
  if (last.start <= address && address + bytes <= last.end && last.as_of == releases) return;
  std::lock_guard lock(allocations_mutex);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin() || address + bytes > (--found)->second) throw Fault("an access outside global memory");
  last = {found->first, found->second, releases};
}

int distinct(uint64_t* values, int count) {
  if (!std::is_sorted(values, values + count)) std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

int sectors(const uint64_t* addresses, Lanes lanes) {
  uint64_t touched[kLanes];
  int count = 0;
  FOR_EACH_LANE(lane, lanes) touched[count++] = addresses[lane] / kSectorBytes;
  return distinct(touched, count);
}

// A pass serves as many lanes as fill the banks once, with one word from each bank.
int bank_conflicts(const uint64_t* addresses, Lanes lanes, int bytes) {
  int width = std::max(bytes, kBankBytes), served = kBanks * kBankBytes / width, conflicts = 0;
  for (int first = 0; first < kLanes; first += served) {
    uint64_t words[kLanes];
    int count = 0, in_bank[kBanks] = {}, most = 1;
    for (int lane = first; lane < first + served; ++lane)
      if (lanes >> lane & 1) words[count++] = addresses[lane] / width;
    count = distinct(words, count);
    for (int at = 0; at < count; ++at) most = std::max(most, ++in_bank[words[at] % served]);
    conflicts += most - 1;
  }
  return conflicts;
}

struct Access {
  bool is_store, is_signed;
  Space space;
  Register base;
  int64_t offset;
  int element;
  std::vector<Register> values;
  Allocation last;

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
    if (w.counters && where == kGlobal) w.counters->sectors += sectors(addresses, lanes);
    if (w.counters && where == kShared) w.counters->bank_conflicts += bank_conflicts(addresses, lanes, bytes);
  }

  uint8_t* unshared(Warp& w, int lane, Space where, uint64_t address, int bytes) {
    // LLVM widens the last load of a buffer to an aligned vector, and ignores the rest of it.
    if (where != kLocal) return check_global(address, is_store ? bytes : 1, last), reinterpret_cast<uint8_t*>(address);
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

void track(const void* start, size_t bytes) {
  std::lock_guard lock(allocations_mutex);
  allocations[reinterpret_cast<uint64_t>(start)] = reinterpret_cast<uint64_t>(start) + bytes;
}

void untrack(const void* start) {
  std::lock_guard lock(allocations_mutex);
  allocations.erase(reinterpret_cast<uint64_t>(start));
  ++releases;
}

SharedMemory::SharedMemory(size_t bytes, int granule)
    : bytes_(bytes), touches_(bytes / granule + 1), shift_(__builtin_ctz(granule)) {}

void SharedMemory::start_block() {
  std::fill(bytes_.begin(), bytes_.end(), kPoison);
  pass_barrier();
}

const uint8_t* SharedMemory::read(uint64_t address, int bytes, int thread) {
  if (address >= bytes_.size() || address + bytes > bytes_.size()) throw Fault("an access outside shared memory");
  for (uint64_t at = address >> shift_; at < (address + bytes) >> shift_; ++at) {
    Touch& touch = touches_[at];
    if (touch.written_in == epoch_ && touch.writer != thread && touch.writer != kSeveral)
      throw Fault("a race: a read of what another thread wrote since the last barrier");
    touch.reader = touch.read_in == epoch_ && touch.reader != thread ? kSeveral : thread;
    touch.read_in = epoch_;
  }
  return &bytes_[address];
}

void SharedMemory::write(uint64_t address, const uint8_t* data, int bytes, int thread) {
  if (address >= bytes_.size() || address + bytes > bytes_.size()) throw Fault("an access outside shared memory");
  // Several threads may store the same value, as IREE's own kernels do.
  bool is_same = !std::memcmp(&bytes_[address], data, bytes);
  for (uint64_t at = address >> shift_; at < (address + bytes) >> shift_; ++at) {
    Touch& touch = touches_[at];
    bool is_written = touch.written_in == epoch_ && touch.writer != thread;
    if (!is_same && (is_written || (touch.read_in == epoch_ && touch.reader != thread)))
      throw Fault("a race: a write to what another thread used since the last barrier");
    touch.writer = is_written ? kSeveral : thread;
    touch.written_in = epoch_;
  }
  std::memcpy(&bytes_[address], data, bytes);
}
