"""The names by which admission and the NVIDIA plugin configure HAMi-core's limiter, libvgpu.so."""

LIBRARY = "libvgpu.so"
LIBRARY_VARIABLE = "CUDA_REDIRECT"
REGION_VARIABLE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
CORE_POLICY_VARIABLE = "GPU_CORE_UTILIZATION_POLICY"
PRIORITY_VARIABLE = "CUDA_TASK_PRIORITY"
# The region's file name when admission sets its path. HAMi's monitor reads it too, since it ends in `.cache`.
PINNED_REGION = "pinned.cache"
