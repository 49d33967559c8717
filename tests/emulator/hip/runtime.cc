// The part of HIP that IREE's runtime calls. Work is done as it is submitted, so streams are always idle.
// The exception is the default stream, which stands for another library's: its work waits until somebody asks for it.
#include <cstdio>
#include <utility>

#include "wave.h"

namespace {

enum Status { kSuccess = 0, kOutOfMemory = 2, kNoBinaryForGpu = 209, kNotFound = 500, kLaunchFailure = 719, kNotSupported = 801 };

thread_local std::vector<void*> contexts{nullptr};
std::vector<std::function<void()>> on_default_stream;

Status new_handle(void** handle) { return *handle = &on_default_stream, kSuccess; }

}  // namespace

#define DOES_NOTHING(name) Status name() { return kSuccess; }
#define IS_NOT_EMULATED(name) Status name() { return last_fault() = #name " is not emulated", kNotSupported; }

extern "C" {

Status hipGetDeviceCount(int* count) { return *count = 1, kSuccess; }
Status hipDeviceGet(int* device, int) { return *device = 0, kSuccess; }
Status hipDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "AMDGPU emulator"), kSuccess; }
Status hipDeviceGetUuid(char* uuid, int) { return std::fill_n(uuid, 16, '2'), kSuccess; }
const char* hipGetErrorName(int) { return "EMULATOR_FAULT"; }
const char* hipGetErrorString(int) { return last_fault().c_str(); }

// It runs the code of either architecture, and this only decides which one `--target=rocm` finds.
Status hipGetDeviceProperties(char* properties, int) {
  constexpr int kArchitectureName = 396, kNameBytes = 256;
  const char* chosen = std::getenv("GPU_EMULATOR_ROCM");
  std::memset(properties, 0, kArchitectureName);
  return std::snprintf(properties + kArchitectureName, kNameBytes, "%s", chosen ? chosen : "gfx942"), kSuccess;
}

Status hipDeviceGetAttribute(int* value, int attribute, int) {
  enum { kConcurrentManagedAccess = 9, kBlockX = 26, kBlockY, kBlockZ, kSharedBytes = 74 };
  static const std::map<int, int> known = {{kConcurrentManagedAccess, 1}, {kBlockX, 1024}, {kBlockY, 1024}, {kBlockZ, 1024}, {kSharedBytes, 65536}};
  return *value = known.contains(attribute) ? known.at(attribute) : 0, kSuccess;
}

Status hipDevicePrimaryCtxRetain(void** context, int) { return new_handle(context); }
Status hipStreamCreateWithFlags(void** stream, unsigned) { return new_handle(stream); }
Status hipEventCreate(void** event) { return new_handle(event); }
Status hipEventCreateWithFlags(void** event, unsigned) { return new_handle(event); }
Status hipCtxGetCurrent(void** context) { return *context = contexts.back(), kSuccess; }
Status hipCtxSetCurrent(void* context) { return contexts.back() = context, kSuccess; }
Status hipCtxPushCurrent(void* context) { return contexts.push_back(context), kSuccess; }
Status hipCtxPopCurrent(void** context) {
  if (context) *context = contexts.back();
  if (contexts.size() > 1) contexts.pop_back();
  return kSuccess;
}

Status hipMalloc(void** start, size_t bytes) { return allocate(start, bytes) ? kSuccess : kOutOfMemory; }
Status hipMallocAsync(void** start, size_t bytes, void*) { return hipMalloc(start, bytes); }
Status hipMallocManaged(void** start, size_t bytes, unsigned) { return hipMalloc(start, bytes); }
Status hipHostMalloc(void** start, size_t bytes, unsigned) { return hipMalloc(start, bytes); }
Status hipFree(void* start) { return release(start), kSuccess; }
Status hipFreeAsync(void* start, void*) { return hipFree(start); }
Status hipHostFree(void* start) { return hipFree(start); }
Status hipHostRegister(void* start, size_t bytes, unsigned) { return track(start, bytes), kSuccess; }
Status hipHostUnregister(void* start) { return untrack(start), kSuccess; }
Status hipHostGetDevicePointer(void** device, void* host, unsigned) { return *device = host, kSuccess; }
Status hipMemsetD8Async(void* start, uint8_t value, size_t count, void*) { return fill(start, value, 1, count), kSuccess; }
Status hipMemsetD16Async(void* start, uint16_t value, size_t count, void*) { return fill(start, value, 2, count), kSuccess; }
Status hipMemsetD32Async(void* start, uint32_t value, size_t count, void*) { return fill(start, value, 4, count), kSuccess; }
Status hipMemcpy(void* to, const void* from, size_t bytes) { return copy(to, from, bytes), kSuccess; }
Status hipMemcpyAsync(void* to, const void* from, size_t bytes) { return hipMemcpy(to, from, bytes); }
Status hipMemcpyHtoDAsync(void* to, const void* from, size_t bytes) { return hipMemcpy(to, from, bytes); }

Status hipModuleLoadDataEx(CodeObject** loaded, const uint8_t* elf) {
  return succeeds("", [&] { *loaded = new CodeObject(elf); }) ? kSuccess : kNoBinaryForGpu;
}
Status hipModuleUnload(CodeObject* module) { return delete module, kSuccess; }
Status hipModuleGetFunction(Kernel** kernel, CodeObject* module, const char* name) {
  return succeeds(name + std::string(": "), [&] { *kernel = &module->kernels.at(name); }) ? kSuccess : kNotFound;
}
Status hipFuncGetAttribute(int* value, int attribute, Kernel* kernel) {
  constexpr int kSharedBytes = 1;
  return *value = kernel->shared_bytes(), attribute == kSharedBytes ? kSuccess : kNotSupported;
}

Status hipModuleLaunchKernel(Kernel* kernel, uint32_t grid_x, uint32_t grid_y, uint32_t grid_z, uint32_t x, uint32_t y, uint32_t z,
                             uint32_t shared_bytes, void*, void** parameters, void**) {
  uint32_t grid[] = {grid_x, grid_y, grid_z}, block[] = {x, y, z};
  return succeeds(kernel->name + ": ", [&] {
    logged_launch(kernel->name, uint64_t(grid_x) * grid_y * grid_z, x * y * z,
                  [&](Counters* counters) { launch(*kernel, grid, block, shared_bytes, parameters, counters); });
  }) ? kSuccess : kLaunchFailure;
}
Status hipLaunchHostFunc(void* stream, void (*function)(void*), void* data) {
  if (stream) function(data);
  else on_default_stream.push_back([=] { function(data); });
  return kSuccess;
}
Status hipStreamSynchronize(void* stream) {
  if (!stream)
    for (auto& work : std::exchange(on_default_stream, {})) work();
  return kSuccess;
}

DOES_NOTHING(hipInit) DOES_NOTHING(hipSetDevice) DOES_NOTHING(hipGetLastError) DOES_NOTHING(hipDevicePrimaryCtxRelease)
DOES_NOTHING(hipEventRecord) DOES_NOTHING(hipEventQuery) DOES_NOTHING(hipEventSynchronize) DOES_NOTHING(hipEventDestroy)
DOES_NOTHING(hipStreamWaitEvent) DOES_NOTHING(hipStreamDestroy) DOES_NOTHING(hipFuncSetAttribute) DOES_NOTHING(hipMemPrefetchAsync)

// IREE asks for every function that it knows, whether or not it will call it.
IS_NOT_EMULATED(hipDeviceCanAccessPeer) IS_NOT_EMULATED(hipDeviceEnablePeerAccess) IS_NOT_EMULATED(hipEventElapsedTime)
IS_NOT_EMULATED(hipGraphAddEmptyNode) IS_NOT_EMULATED(hipGraphAddEventRecordNode) IS_NOT_EMULATED(hipGraphAddKernelNode)
IS_NOT_EMULATED(hipGraphAddMemsetNode) IS_NOT_EMULATED(hipGraphCreate) IS_NOT_EMULATED(hipGraphDestroy)
IS_NOT_EMULATED(hipGraphExecDestroy) IS_NOT_EMULATED(hipGraphInstantiate) IS_NOT_EMULATED(hipGraphLaunch)
IS_NOT_EMULATED(hipLaunchKernel) IS_NOT_EMULATED(hipMallocFromPoolAsync) IS_NOT_EMULATED(hipMemPoolCreate)
IS_NOT_EMULATED(hipMemPoolDestroy) IS_NOT_EMULATED(hipMemPoolGetAttribute) IS_NOT_EMULATED(hipMemPoolSetAttribute)
IS_NOT_EMULATED(hipMemPoolTrimTo) IS_NOT_EMULATED(hipMemset) IS_NOT_EMULATED(hipMemsetAsync)
IS_NOT_EMULATED(hipModuleGetGlobal) IS_NOT_EMULATED(hipModuleLoadData)

}  // extern "C"
