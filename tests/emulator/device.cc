#include "device.h"

#include <atomic>
#include <bit>
#include <cstdio>
#include <fstream>
#include <map>
#include <mutex>

namespace {

constexpr int kMaxLanes = 64, kSectorBytes = 32, kBanks = 32, kBankBytes = 4;
constexpr int16_t kSeveral = -1;

std::mutex allocations_mutex, launch_mutex;
std::map<uint64_t, uint64_t> allocations;  // From start to end.
std::atomic<uint64_t> releases;

int distinct(uint64_t* values, int count) {
  if (!std::is_sorted(values, values + count)) std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

const char* log_path() { return std::getenv("GPU_EMULATOR_LOG"); }

void log(const char* kind, const std::string& name, uint64_t workgroups, int threads, Counters counted) {
  if (log_path())
    std::ofstream(log_path(), std::ios::app)
        << kind << ',' << name << ',' << workgroups << ',' << threads << ',' << counted.sectors << ',' << counted.bank_conflicts
        << ',' << counted.instructions << ',' << counted.multiply_adds << ',' << counted.matrix_multiply_adds << '\n';
}

uint64_t sectors_of(size_t bytes) { return (bytes + kSectorBytes - 1) / kSectorBytes; }

}  // namespace

void Counters::count_global(const uint64_t* addresses, uint64_t lanes, int bytes) {
  uint64_t touched[2 * kMaxLanes];
  int count = 0;
  FOR_EACH_LANE(lane, lanes) {
    uint64_t first = addresses[lane] / kSectorBytes, last = (addresses[lane] + bytes - 1) / kSectorBytes;
    touched[count++] = first;
    if (last != first) touched[count++] = last;
  }
  sectors += distinct(touched, count);
}

// A pass serves as many neighbouring lanes as fill the banks once, with one word from each bank.
void Counters::count_shared(const uint64_t* addresses, uint64_t lanes, int bytes) {
  int width = std::max<int>(std::bit_ceil(unsigned(bytes)), kBankBytes), served = kBanks * kBankBytes / width;
  for (int first = 0; first < kMaxLanes && lanes >> first; first += served) {
    uint64_t words[kBanks];
    int count = 0, in_bank[kBanks] = {}, most = 1;
    for (int lane = first; lane < first + served; ++lane)
      if (lanes >> lane & 1) words[count++] = addresses[lane] / width;
    count = distinct(words, count);
    for (int at = 0; at < count; ++at) most = std::max(most, ++in_bank[words[at] % served]);
    bank_conflicts += most - 1;
  }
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

uint8_t* GlobalAccess::checked(uint64_t address, int bytes, bool is_store) {
  // LLVM widens the last load of a buffer to an aligned vector, and ignores the rest of it.
  uint64_t end = address + (is_store || address % bytes ? bytes : 1);
  if (address < start_ || address >= end_ || end > end_ || as_of_ != releases) {
    std::lock_guard lock(allocations_mutex);
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin() || address >= (--found)->second || end > found->second)
      throw Fault("an access outside global memory");
    start_ = found->first, end_ = found->second, as_of_ = releases;
  }
  return reinterpret_cast<uint8_t*>(address);
}

SharedMemory::SharedMemory(size_t bytes, int granule)
    : bytes_(bytes), touches_(bytes / granule + 1), shift_(__builtin_ctz(granule)) {}

void SharedMemory::start_block() {
  std::fill(bytes_.begin(), bytes_.end(), kPoison);
  pass_barrier();
}

const uint8_t* SharedMemory::read(uint64_t address, int bytes, int user) {
  if (address >= bytes_.size() || address + bytes > bytes_.size()) throw Fault("an access outside shared memory");
  for (uint64_t at = address >> shift_; at < (address + bytes) >> shift_; ++at) {
    Touch& touch = touches_[at];
    if (touch.written_in == epoch_ && touch.writer != user && touch.writer != kSeveral)
      throw Fault("a race: a read of what another thread wrote since the last barrier");
    touch.reader = touch.read_in == epoch_ && touch.reader != user ? kSeveral : user;
    touch.read_in = epoch_;
  }
  return &bytes_[address];
}

void SharedMemory::write(uint64_t address, const uint8_t* data, int bytes, int user) {
  if (address >= bytes_.size() || address + bytes > bytes_.size()) throw Fault("an access outside shared memory");
  // Several threads may store the same value, as IREE's own kernels do.
  bool is_same = !std::memcmp(&bytes_[address], data, bytes);
  for (uint64_t at = address >> shift_; at < (address + bytes) >> shift_; ++at) {
    Touch& touch = touches_[at];
    bool is_written = touch.written_in == epoch_ && touch.writer != user;
    if (!is_same && (is_written || (touch.read_in == epoch_ && touch.reader != user)))
      throw Fault("a race: a write to what another thread used since the last barrier");
    touch.writer = is_written ? kSeveral : user;
    touch.written_in = epoch_;
  }
  std::memcpy(&bytes_[address], data, bytes);
}

bool allocate(void** start, size_t bytes) {
  if (posix_memalign(start, 256, bytes)) return false;
  std::memset(*start, kPoison, bytes);
  return track(*start, bytes), true;
}

void release(void* start) { untrack(start), std::free(start); }

void fill(void* start, uint32_t pattern, int width, size_t count) {
  for (size_t at = 0; at < count; ++at) std::memcpy(static_cast<char*>(start) + at * width, &pattern, width);
  log("fill", "", 0, 0, {sectors_of(count * width)});
}

void copy(void* to, const void* from, size_t bytes) {
  std::memmove(to, from, bytes);
  log("copy", "", 0, 0, {2 * sectors_of(bytes)});
}

void logged_launch(const std::string& name, uint64_t workgroups, int threads, const std::function<void(Counters*)>& run) {
  std::lock_guard lock(launch_mutex);
  Counters counted;
  run(log_path() ? &counted : nullptr);
  log("launch", name, workgroups, threads, counted);
}

std::string& last_fault() {
  thread_local std::string text;
  return text;
}

bool succeeds(const std::string& context, const std::function<void()>& work) {
  try {
    return work(), true;
  } catch (const std::exception& error) {
    last_fault() = context + error.what();
    std::fprintf(stderr, "GPU emulator: %s\n", last_fault().c_str());
    return false;
  }
}
