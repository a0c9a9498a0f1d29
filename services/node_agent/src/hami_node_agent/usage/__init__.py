"""What containers really use: as the driver measures it, and as the files that libvgpu.so shares with the host say."""
