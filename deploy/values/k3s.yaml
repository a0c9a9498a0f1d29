# k3s and RKE2. Their containerd has NVIDIA's runtime as the RuntimeClass `nvidia`, not as its default.
devices:
  nvidia:
    runtimeClassName: nvidia # for the plugin, and for every device pod that names none
    createRuntimeClass: false # k3s creates it; on RKE2, GPU Operator does
