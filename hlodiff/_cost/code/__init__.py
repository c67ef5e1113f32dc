"""What lies below HLO: the thunks, the emitted LLVM IR and PTX, and the runtime."""
