# Add this to Kueue's Configuration. Memory and cores are for each card, and Kueue's quotas need their totals.
resources:
  excludeResourcePrefixes: [nvidia.com/priority]
  transformations:
    - input: nvidia.com/gpucores
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {nvidia.com/total-gpucores: 1}
    # A count alone asks for whole cards. With memory beside it, the sum below is negative, which Kueue counts as 0.
    - input: nvidia.com/gpu
      strategy: Retain
      outputs: {nvidia.com/whole-gpu: 1}
    - input: nvidia.com/gpumem
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {nvidia.com/total-gpumem: 1, nvidia.com/whole-gpu: -1}
    - input: nvidia.com/gpumem-percentage
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs:
        nvidia.com/total-gpumem: 400 # 1% of a card in MiB. Change it to that of your largest card.
        nvidia.com/whole-gpu: -1
