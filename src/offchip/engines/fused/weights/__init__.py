"""How constants lie in memory, and the table of formats for the weights of a GEMM."""
