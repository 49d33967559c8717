// The part of CUDA's driver API that IREE's runtime calls. Work is done as it is submitted, so streams are always idle.
// The exception is the default stream, which stands for another library's: its work waits until somebody asks for it.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#include "ptx.h"

namespace {

enum Status { kSuccess = 0, kOutOfMemory = 2, kInvalidContext = 201, kInvalidPtx = 218, kNotFound = 500, kLaunchFailed = 719, kNotSupported = 801 };

thread_local std::vector<void*> contexts{nullptr};
std::vector<std::function<void()>> on_default_stream;

bool is_default(void* stream) { return reinterpret_cast<uintptr_t>(stream) <= 1; }
Status no_context() { return last_fault() = "this thread has no current context", kInvalidContext; }

Status nothing_to_do() { return kSuccess; }
Status unsupported() { return last_fault() = "a call that is not emulated", kNotSupported; }
Status new_handle(void** handle) { return *handle = &on_default_stream, kSuccess; }

}  // namespace

extern "C" {

Status cuDriverGetVersion(int* version) { return *version = 12000, kSuccess; }
Status cuDeviceGetCount(int* count) { return *count = 1, kSuccess; }
Status cuDeviceGet(int* device, int) { return *device = 0, kSuccess; }
Status cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "PTX emulator"), kSuccess; }
Status cuDeviceGetUuid(char* uuid, int) { return std::fill_n(uuid, 16, 1), kSuccess; }
Status cuGetErrorName(int, const char** name) { return *name = "EMULATOR_FAULT", kSuccess; }
Status cuGetErrorString(int, const char** text) { return *text = last_fault().c_str(), kSuccess; }

Status cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { kThreads = 1, kBlockX, kBlockY, kBlockZ, kWarpSize = 10, kMajor = 75, kConcurrentManagedAccess = 89, kSharedBytes = 97 };
  static const std::map<int, int> of_sm_80 = {{kThreads, 1024}, {kBlockX, 1024}, {kBlockY, 1024}, {kBlockZ, 64}, {kWarpSize, kLanes},
                                              {kMajor, 8}, {kConcurrentManagedAccess, 1}, {kSharedBytes, 166912}};
  return *value = of_sm_80.contains(attribute) ? of_sm_80.at(attribute) : 0, kSuccess;
}

Status cuDevicePrimaryCtxRetain(void** context, int) { return new_handle(context); }
Status cuCtxGetCurrent(void** context) { return *context = contexts.back(), kSuccess; }
Status cuCtxSetCurrent(void* context) { return contexts.back() = context, kSuccess; }
Status cuCtxPushCurrent(void* context) { return contexts.push_back(context), kSuccess; }
Status cuCtxPopCurrent(void** context) {
  if (contexts.size() == 1) return no_context();
  if (context) *context = contexts.back();
  return contexts.pop_back(), kSuccess;
}

Status cuMemAlloc(void** start, size_t bytes) {
  if (!contexts.back()) return no_context();
  return allocate(start, bytes) ? kSuccess : kOutOfMemory;
}
Status cuMemAllocManaged(void** start, size_t bytes, unsigned) { return cuMemAlloc(start, bytes); }
Status cuMemHostAlloc(void** start, size_t bytes, unsigned) { return cuMemAlloc(start, bytes); }
Status cuMemFree(void* start) { return release(start), kSuccess; }
Status cuMemFreeHost(void* start) { return cuMemFree(start); }
Status cuMemHostRegister(void* start, size_t bytes, unsigned) { return track(start, bytes), kSuccess; }
Status cuMemHostUnregister(void* start) { return untrack(start), kSuccess; }
Status cuMemHostGetDevicePointer(void** device, void* host, unsigned) { return *device = host, kSuccess; }
Status cuMemsetD8Async(uint8_t* start, uint8_t value, size_t count, void*) { return fill(start, value, 1, count), kSuccess; }
Status cuMemsetD16Async(uint16_t* start, uint16_t value, size_t count, void*) { return fill(start, value, 2, count), kSuccess; }
Status cuMemsetD32Async(uint32_t* start, uint32_t value, size_t count, void*) { return fill(start, value, 4, count), kSuccess; }

Status cuMemcpyAsync(void* to, const void* from, size_t bytes, void*) { return copy(to, from, bytes), kSuccess; }
Status cuMemcpyHtoDAsync(void* to, const void* from, size_t bytes, void*) { return cuMemcpyAsync(to, from, bytes, nullptr); }

Status cuModuleLoadDataEx(Module** loaded, const char* ptx) {
  if (!contexts.back()) return no_context();
  return succeeds("", [&] {
    auto module = std::make_unique<Module>();
    parse(ptx, *module);
    *loaded = module.release();
  }) ? kSuccess : kInvalidPtx;
}
Status cuModuleUnload(Module* module) { return delete module, kSuccess; }
Status cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return succeeds(name + std::string(": "), [&] { *function = &module->functions.at(name); }) ? kSuccess : kNotFound;
}

Status cuLaunchKernel(Function* function, uint32_t grid_x, uint32_t grid_y, uint32_t grid_z, uint32_t x, uint32_t y,
                      uint32_t z, uint32_t shared_bytes, void*, void** parameters, void**) {
  if (!contexts.back()) return no_context();
  uint32_t grid[] = {grid_x, grid_y, grid_z}, block[] = {x, y, z};
  return succeeds(function->name + ": ", [&] {
    logged_launch(function->name, uint64_t(grid_x) * grid_y * grid_z, x * y * z,
                  [&](Counters* counters) { launch(*function, grid, block, shared_bytes, parameters, counters); });
  }) ? kSuccess : kLaunchFailed;
}
Status cuLaunchHostFunc(void* stream, void (*function)(void*), void* data) {
  if (is_default(stream)) on_default_stream.push_back([=] { function(data); });
  else function(data);
  return kSuccess;
}
Status cuStreamSynchronize(void* stream) {
  if (!is_default(stream)) return kSuccess;
  if (!contexts.back()) return no_context();
  for (auto& work : std::exchange(on_default_stream, {})) work();
  return kSuccess;
}

// IREE asks for every function that it knows, whether or not it will call it.
Status cuGetProcAddress(const char* name, void** function) {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(cuGetProcAddress), &self);
  if ((*function = dlsym(dlopen(self.dli_fname, RTLD_NOW), name))) return kSuccess;
  auto is = [&](auto... prefixes) { return (std::string_view(name).starts_with(prefixes) || ...); };
  if (is("cuEventCreate", "cuStreamCreate")) *function = reinterpret_cast<void*>(new_handle);
  else if (is("cuInit", "cuCtx", "cuDevicePrimaryCtx", "cuEvent", "cuStream", "cuFuncSetAttribute", "cuMemPrefetch"))
    *function = reinterpret_cast<void*>(nothing_to_do);
  else *function = reinterpret_cast<void*>(unsupported);
  return kSuccess;
}

}  // extern "C"
