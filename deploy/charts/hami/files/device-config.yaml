# Written by scripts/generate_chart_files.py.
nvidia:
  resourceCountName: nvidia.com/gpu
  resourceMemoryName: nvidia.com/gpumem
  resourceMemoryPercentageName: nvidia.com/gpumem-percentage
  resourceCoreName: nvidia.com/gpucores
  resourcePriorityName: nvidia.com/priority
  overwriteEnv: false
  defaultMemory: 0
  defaultCores: 0
  defaultGPUNum: 1
  memoryFactor: 1
  gpuCorePolicy: default
  runtimeClassName: ''
  deviceSplitCount: 10
  deviceMemoryScaling: 1.0
  deviceCoreScaling: 1.0
  preConfiguredDeviceMemory: 0
  enableNumaTopology: false
  libCudaLogLevel: 1
  disableCoreLimit: false
  migProfileAllowlist:
  - models: [A30]
    profiles: [1g.6gb, 2g.12gb, 4g.24gb]
  - models: [A100-SXM4-40GB, A100-40GB-PCIe, A100-PCIE-40GB]
    profiles: [1g.5gb, 2g.10gb, 3g.20gb, 4g.20gb, 7g.40gb]
  - models: [A100-SXM4-80GB, A100-80GB-PCIe, A100-PCIE-80GB, A100 80GB PCIe]
    profiles: [1g.10gb, 2g.20gb, 3g.40gb, 4g.40gb, 7g.79gb]
  - models: [A800-SXM4-40GB, A800 40GB]
    profiles: [1g.5gb, 2g.10gb, 3g.20gb, 4g.20gb, 7g.40gb]
  - models: [A800-SXM4-80GB, A800 80GB, H800]
    profiles: [1g.10gb, 2g.20gb, 3g.40gb, 4g.40gb, 7g.80gb]
  - models: [H100-PCIE-80GB, H100-SXM5-80GB, H100 80GB HBM3, H100 PCIe]
    profiles: [1g.10gb, 2g.20gb, 3g.40gb, 4g.40gb, 7g.80gb]
  - models: [H100-PCIE-94GB, H100-SXM5-94GB, H100 NVL, H800 NVL]
    profiles: [1g.12gb, 2g.24gb, 3g.47gb, 4g.47gb, 7g.94gb]
  - models: [H20, H100 on GH200, GH200]
    profiles: [1g.12gb, 2g.24gb, 3g.48gb, 4g.48gb, 7g.96gb]
  - models: [H200 NVL, H200-SXM5, NVIDIA H200]
    profiles: [1g.18gb, 2g.35gb, 3g.71gb, 4g.71gb, 7g.141gb]
  - models: [GH200 144G]
    profiles: [1g.18gb, 2g.36gb, 3g.72gb, 4g.72gb, 7g.144gb]
  - models: [B200]
    profiles: [1g.23gb, 2g.45gb, 3g.90gb, 4g.90gb, 7g.180gb]
  - models: [GB200]
    profiles: [1g.23gb, 2g.47gb, 3g.93gb, 4g.93gb, 7g.186gb]
  - models: [B300]
    profiles: [1g.34gb, 2g.67gb, 3g.135gb, 4g.135gb, 7g.269gb]
  - models: [GB300]
    profiles: [1g.35gb, 2g.70gb, 3g.139gb, 4g.139gb, 7g.278gb]
  - models: [RTX PRO 6000 Blackwell Server Edition]
    profiles: [1g.24gb, 2g.48gb, 4g.96gb]
amd: {resourceCountName: amd.com/gpu, resourceMemoryName: amd.com/gpumem, resourceCoreName: amd.com/gpucores}
awsneuron: {resourceCountName: aws.amazon.com/neuron, resourceCoreName: aws.amazon.com/neuroncore}
biren: {resourceCountName: birentech.com/gpu}
cambricon: {resourceCountName: cambricon.com/vmlu, resourceMemoryName: cambricon.com/mlu.smlu.vmemory, resourceCoreName: cambricon.com/mlu.smlu.vcore}
enflame: {resourceNameGCU: enflame.com/gcu, resourceNameDRSGCU: enflame.com/drs-gcu, resourceNameGCUMemory: enflame.com/gcu-memory,
  resourceNameGCUCore: enflame.com/gcu-core, resourceNameVGCU: '', resourceNameVGCUPercentage: ''}
hygon: {resourceCountName: hygon.com/dcunum, resourceMemoryName: hygon.com/dcumem, resourceCoreName: hygon.com/dcucores,
  memoryFactor: 1}
iluvatars:
- {commonWord: MR-V100, resourceCountName: iluvatar.ai/MR-V100-vgpu, resourceMemoryName: iluvatar.ai/MR-V100.vMem, resourceCoreName: iluvatar.ai/MR-V100.vCore,
  chipName: MR-V100}
- {commonWord: MR-V100A, resourceCountName: iluvatar.ai/MR-V100A-vgpu, resourceMemoryName: iluvatar.ai/MR-V100A.vMem, resourceCoreName: iluvatar.ai/MR-V100A.vCore,
  chipName: MR-V100A}
- {commonWord: MR-V50, resourceCountName: iluvatar.ai/MR-V50-vgpu, resourceMemoryName: iluvatar.ai/MR-V50.vMem, resourceCoreName: iluvatar.ai/MR-V50.vCore,
  chipName: MR-V50}
- {commonWord: MR-V50A, resourceCountName: iluvatar.ai/MR-V50A-vgpu, resourceMemoryName: iluvatar.ai/MR-V50A.vMem, resourceCoreName: iluvatar.ai/MR-V50A.vCore,
  chipName: MR-V50A}
- {commonWord: BI-V150, resourceCountName: iluvatar.ai/BI-V150-vgpu, resourceMemoryName: iluvatar.ai/BI-V150.vMem, resourceCoreName: iluvatar.ai/BI-V150.vCore,
  chipName: BI-V150}
- {commonWord: BI-V100, resourceCountName: iluvatar.ai/BI-V100-vgpu, resourceMemoryName: iluvatar.ai/BI-V100.vMem, resourceCoreName: iluvatar.ai/BI-V100.vCore,
  chipName: BI-V100}
kunlun: {resourceCountName: kunlunxin.com/xpu, resourceVCountName: kunlunxin.com/vxpu, resourceVMemoryName: kunlunxin.com/vxpu-memory}
metax: {resourceCountName: metax-tech.com/gpu, resourceVCountName: metax-tech.com/sgpu, resourceVMemoryName: metax-tech.com/vmemory,
  resourceVCoreName: metax-tech.com/vcore, sgpuTopologyAware: false}
mthreads: {resourceCountName: mthreads.com/vgpu, resourceMemoryName: mthreads.com/sgpu-memory, resourceCoreName: mthreads.com/sgpu-core}
vastai: {resourceCountName: vastaitech.com/va}
vnpus:
  hamiVnpuCore: false
  configs:
  - chipName: 910A
    commonWord: Ascend910A
    resourceName: huawei.com/Ascend910A
    memoryAllocatable: 32768
    memoryCapacity: 32768
    resourceMemoryName: huawei.com/Ascend910A-memory
    resourceCoreName: huawei.com/Ascend910A-core
    memoryFactor: 1
    aiCore: 30
    aiCPU: 0
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates:
    - {name: vir02, memory: 2184, aiCore: 2, aiCPU: 0}
    - {name: vir04, memory: 4369, aiCore: 4, aiCPU: 0}
    - {name: vir08, memory: 8738, aiCore: 8, aiCPU: 0}
    - {name: vir16, memory: 17476, aiCore: 16, aiCPU: 0}
  - chipName: 910B2
    commonWord: Ascend910B2
    resourceName: huawei.com/Ascend910B2
    memoryAllocatable: 65536
    memoryCapacity: 65536
    resourceMemoryName: huawei.com/Ascend910B2-memory
    resourceCoreName: huawei.com/Ascend910B2-core
    memoryFactor: 1
    aiCore: 24
    aiCPU: 6
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates:
    - {name: vir03_1c_8g, memory: 8192, aiCore: 3, aiCPU: 1}
    - {name: vir06_1c_16g, memory: 16384, aiCore: 6, aiCPU: 1}
    - {name: vir12_3c_32g, memory: 32768, aiCore: 12, aiCPU: 3}
  - chipName: 910B3
    commonWord: Ascend910B3
    resourceName: huawei.com/Ascend910B3
    memoryAllocatable: 65536
    memoryCapacity: 65536
    resourceMemoryName: huawei.com/Ascend910B3-memory
    resourceCoreName: huawei.com/Ascend910B3-core
    memoryFactor: 1
    aiCore: 20
    aiCPU: 7
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates:
    - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
    - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
  - chipName: 910B4-1
    commonWord: Ascend910B4-1
    resourceName: huawei.com/Ascend910B4-1
    memoryAllocatable: 65536
    memoryCapacity: 65536
    resourceMemoryName: huawei.com/Ascend910B4-1-memory
    resourceCoreName: huawei.com/Ascend910B4-1-core
    memoryFactor: 1
    aiCore: 20
    aiCPU: 7
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates:
    - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
    - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
  - chipName: 910B4
    commonWord: Ascend910B4
    resourceName: huawei.com/Ascend910B4
    memoryAllocatable: 32768
    memoryCapacity: 32768
    resourceMemoryName: huawei.com/Ascend910B4-memory
    resourceCoreName: huawei.com/Ascend910B4-core
    memoryFactor: 1
    aiCore: 20
    aiCPU: 7
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates:
    - {name: vir05_1c_8g, memory: 8192, aiCore: 5, aiCPU: 1}
    - {name: vir10_3c_16g, memory: 16384, aiCore: 10, aiCPU: 3}
  - chipName: 310P3
    commonWord: Ascend310P
    resourceName: huawei.com/Ascend310P
    memoryAllocatable: 21527
    memoryCapacity: 24576
    resourceMemoryName: huawei.com/Ascend310P-memory
    resourceCoreName: huawei.com/Ascend310P-core
    memoryFactor: 1
    aiCore: 8
    aiCPU: 7
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates:
    - {name: vir01, memory: 3072, aiCore: 1, aiCPU: 1}
    - {name: vir02, memory: 6144, aiCore: 2, aiCPU: 2}
    - {name: vir04, memory: 12288, aiCore: 4, aiCPU: 4}
  - chipName: Ascend910
    commonWord: Ascend910C
    resourceName: huawei.com/Ascend910C
    memoryAllocatable: 65536
    memoryCapacity: 65536
    resourceMemoryName: huawei.com/Ascend910C-memory
    resourceCoreName: huawei.com/Ascend910C-core
    memoryFactor: 1
    aiCore: 20
    aiCPU: 7
    runtimeClassName: ''
    overwriteEnv: false
    superPod: true
    templates:
    - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
    - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
  - chipName: Ascend950DT
    commonWord: Ascend950DT
    resourceName: huawei.com/Ascend950DT
    memoryAllocatable: 98304
    memoryCapacity: 98304
    resourceMemoryName: ''
    resourceCoreName: ''
    memoryFactor: 1
    aiCore: 32
    aiCPU: 0
    runtimeClassName: ''
    overwriteEnv: false
    superPod: false
    templates: []
