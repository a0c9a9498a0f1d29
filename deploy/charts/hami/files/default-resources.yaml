# Written by scripts/generate_chart_files.py.
nvidia: {resourceCountName: nvidia.com/gpu, resourceMemoryName: nvidia.com/gpumem, resourceMemoryPercentageName: nvidia.com/gpumem-percentage,
  resourceCoreName: nvidia.com/gpucores, resourcePriorityName: nvidia.com/priority}
amd: {resourceCountName: amd.com/gpu, resourceMemoryName: amd.com/gpumem, resourceMemoryPercentageName: amd.com/gpumem-percentage,
  resourceCoreName: amd.com/gpucores}
awsneuron: {resourceCountName: aws.amazon.com/neuron, resourceCoreName: aws.amazon.com/neuroncore}
biren: {resourceCountName: birentech.com/gpu}
cambricon: {resourceCountName: cambricon.com/vmlu, resourceMemoryName: cambricon.com/mlu.smlu.vmemory, resourceCoreName: cambricon.com/mlu.smlu.vcore}
enflame: {resourceNameGCU: enflame.com/gcu, resourceNameDRSGCU: enflame.com/drs-gcu, resourceNameGCUMemory: enflame.com/gcu-memory,
  resourceNameGCUCore: enflame.com/gcu-core}
hygon: {resourceCountName: hygon.com/dcunum, resourceMemoryName: hygon.com/dcumem, resourceCoreName: hygon.com/dcucores}
kunlun: {resourceCountName: kunlunxin.com/xpu, resourceVCountName: kunlunxin.com/vxpu, resourceVMemoryName: kunlunxin.com/vxpu-memory}
metax: {resourceCountName: metax-tech.com/gpu, resourceVCountName: metax-tech.com/sgpu, resourceVMemoryName: metax-tech.com/vmemory,
  resourceVCoreName: metax-tech.com/vcore}
mthreads: {resourceCountName: mthreads.com/vgpu, resourceMemoryName: mthreads.com/sgpu-memory, resourceCoreName: mthreads.com/sgpu-core}
vastai: {resourceCountName: vastaitech.com/va}
remotegpu: {resourceCountName: nvidia.com/remote-gpu, resourceMemoryName: nvidia.com/remote-gpu-memory}
