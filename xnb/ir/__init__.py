"""Read and edit MLIR, SPIR-V and ELF."""
