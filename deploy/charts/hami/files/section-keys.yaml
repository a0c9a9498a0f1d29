# Written by scripts/generate_chart_files.py.
nvidia: [resourceCountName, resourceMemoryName, resourceMemoryPercentageName, resourceCoreName, resourcePriorityName, overwriteEnv,
  defaultMemory, defaultCores, defaultGPUNum, memoryFactor, gpuCorePolicy, runtimeClassName, deviceSplitCount, deviceMemoryScaling,
  deviceCoreScaling, preConfiguredDeviceMemory, enableNumaTopology, libCudaLogLevel, disableCoreLimit, migProfileAllowlist,
  limitDelivery, adoptExistingMIGInstances]
amd: [resourceCountName, resourceMemoryName, resourceMemoryPercentageName, resourceCoreName, defaultMemory, defaultCores,
  defaultGPUNum, runtimeClassName]
awsneuron: [resourceCountName, resourceCoreName]
biren: [resourceCountName]
cambricon: [resourceCountName, resourceMemoryName, resourceCoreName]
enflame: [resourceNameGCU, resourceNameDRSGCU, resourceNameGCUMemory, resourceNameGCUCore, resourceNameVGCU, resourceNameVGCUPercentage]
hygon: [resourceCountName, resourceMemoryName, resourceCoreName, memoryFactor, resourcePrefix]
kunlun: [resourceCountName, resourceVCountName, resourceVMemoryName]
metax: [resourceCountName, resourceVCountName, resourceVMemoryName, resourceVCoreName, sgpuTopologyAware]
mthreads: [resourceCountName, resourceMemoryName, resourceCoreName, memoryPerCard]
vastai: [resourceCountName]
ascend: [hamiVnpuMode, hamiVnpuCore, enpuPolicy, deviceSplitCount, deviceCoreScaling, configs]
remotegpu: [resourceCountName, resourceMemoryName, defaultPort, libImage, clientImage]
