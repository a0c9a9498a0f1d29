# Beside NVIDIA's GPU Operator, installed with devicePlugin.enabled=false. Its driver may be in a container or the host's own.
devicePlugin:
  nvidiaNodeSelector:
    gpu: null
    # The Operator takes this label away while it upgrades the driver, so the plugin lets go of the kernel module.
    nvidia.com/gpu.deploy.device-plugin: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # The Operator's runtime refuses cards that are named in NVIDIA_VISIBLE_DEVICES. CDI devices need no RuntimeClass.
  deviceListStrategy: cdi-annotations,cdi-cri
  gpuOperatorToolkitReady:
    enabled: true
  nvidiaCtkPath: /usr/local/nvidia/toolkit/nvidia-ctk
