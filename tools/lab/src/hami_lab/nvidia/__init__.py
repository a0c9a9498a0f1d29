"""NVIDIA's real container stack for the lab's machine. Only the driver and its device nodes are stand-ins."""
